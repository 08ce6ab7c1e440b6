//! The output buffer: its limits, and the order of members.

use std::ops::Range;

use serde::Serialize;

use super::string::compare_names;
use super::{BAD_NAME, BAD_RAW, DUPLICATE, FAILED, Refusal, TOO_DEEP};

const MAX_LEVELS: usize = 128;
/// `Some` and newtypes use stack without adding a level, so they need a bound of their own.
const MAX_CALLS: usize = 8 * MAX_LEVELS;

/// Unwinds the serialisation. The reason stays in the writer, where a `Serialize` can neither drop nor replace it.
#[derive(Debug, thiserror::Error)]
#[error("the value has no canonical form")]
pub(super) struct Stop;

impl serde::ser::Error for Stop {
    fn custom<T: std::fmt::Display>(_may_quote_the_payload: T) -> Self {
        Stop
    }
}

pub(super) type Step<T = ()> = Result<T, Stop>;

/// An open object: the place of its first member in `Writer::members`.
#[derive(Clone, Copy)]
pub(super) struct Object(usize);

#[derive(Default)]
pub(super) struct Writer {
    out: Vec<u8>,
    limit: usize,
    /// Where each `"name":value` of the open objects lies in `out`, outermost object first.
    members: Vec<Range<usize>>,
    scratch: Vec<u8>,
    levels: usize,
    calls: usize,
    refusal: Option<Refusal>,
    /// A map key is being written.
    pub(super) in_name: bool,
    /// The next string is JSON text, not data.
    pub(super) expects_raw: bool,
}

impl Writer {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn finish(self) -> Result<Vec<u8>, Refusal> {
        self.refusal.map_or(Ok(self.out), Err)
    }

    pub(super) fn refuse<T>(&mut self, refusal: Refusal) -> Step<T> {
        self.refusal.get_or_insert(refusal);
        Err(Stop)
    }

    fn check_running(&self) -> Step {
        self.refusal.map_or(Ok(()), |_| Err(Stop))
    }

    #[inline]
    pub(super) fn check_room(&mut self, bytes: usize) -> Step {
        if bytes > self.limit - self.out.len() {
            return self.refuse(Refusal::TooLarge);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn push(&mut self, bytes: &[u8]) -> Step {
        self.check_room(bytes.len())?;
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    /// The only way into a user's `Serialize`.
    pub(super) fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Step {
        self.check_running()?;
        if self.calls == MAX_CALLS {
            return self.refuse(TOO_DEEP);
        }
        self.calls += 1;
        let written = value.serialize(&mut *self);
        self.calls -= 1;
        written.or_else(|Stop| self.refuse(FAILED))
    }

    /// Writes a string that holds JSON text as the value that it spells.
    pub(super) fn raw_value<T: Serialize + ?Sized>(&mut self, text: &T) -> Step {
        self.expects_raw = true;
        self.value(text)?;
        if self.expects_raw {
            return self.refuse(BAD_RAW);
        }
        Ok(())
    }

    pub(super) fn open(&mut self, bracket: u8) -> Step {
        if self.levels == MAX_LEVELS {
            return self.refuse(TOO_DEEP);
        }
        self.levels += 1;
        self.push(&[bracket])
    }

    pub(super) fn close(&mut self, bracket: u8) -> Step {
        self.levels -= 1;
        self.push(&[bracket])
    }

    /// Writes the comma that all but the first element or member needs.
    #[inline]
    pub(super) fn separate(&mut self) -> Step {
        match self.out.last() {
            Some(b'[' | b'{') => Ok(()),
            _ => self.push(b","),
        }
    }

    pub(super) fn open_object(&mut self) -> Step<Object> {
        self.open(b'{')?;
        Ok(Object(self.members.len()))
    }

    /// Writes `"name":`, and returns the start that `end_member` needs.
    pub(super) fn begin_member<T: Serialize + ?Sized>(&mut self, name: &T) -> Step<usize> {
        self.separate()?;
        let start = self.out.len();
        self.in_name = true;
        self.value(name)?;
        self.in_name = false;
        match self.out.get(start) {
            Some(b'"') => {}
            Some(b'-' | b'0'..=b'9' | b't' | b'f') => {
                self.push(b"\"\"")?;
                self.out[start..].rotate_right(1);
            }
            _ => return self.refuse(BAD_NAME),
        }
        self.push(b":")?;
        Ok(start)
    }

    #[inline]
    pub(super) fn end_member(&mut self, start: usize) {
        self.members.push(start..self.out.len());
    }

    /// Puts the members in order. A byte moves only for the unordered objects around it, so at most `MAX_LEVELS` times.
    pub(super) fn close_object(&mut self, Object(first): Object) -> Step {
        // After a swallowed error, `members` may still hold those of an object that never closed.
        self.check_running()?;
        let (out, members) = (&self.out, &mut self.members[first..]);
        let order =
            |a: &Range<usize>, b: &Range<usize>| compare_names(&out[a.start..], &out[b.start..]);
        if !members.is_sorted_by(|a, b| order(a, b).is_lt()) {
            let start = members[0].start;
            members.sort_unstable_by(order);
            if !members.is_sorted_by(|a, b| order(a, b).is_lt()) {
                return self.refuse(DUPLICATE);
            }
            self.scratch.clear();
            self.scratch.reserve(out.len() - start + 1);
            for member in members {
                self.scratch.extend_from_slice(&out[member.clone()]);
                self.scratch.push(b',');
            }
            self.scratch.pop();
            self.out.truncate(start);
            self.out.extend_from_slice(&self.scratch);
        }
        self.members.truncate(first);
        self.close(b'}')
    }
}
