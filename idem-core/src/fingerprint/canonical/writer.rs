//! The output buffer: its limits, and the order of members.

use std::cmp::Ordering;

use serde::Serialize;

use super::string::{compare_names, is_simple};
use super::{BAD_NAME, BAD_RAW, DUPLICATE, FAILED, Form, Order, Refusal, TOO_DEEP};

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

/// Where an object's `"name":value`, or a set's element, lies in `Writer::out`.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub start: usize,
    pub end: usize,
    /// The length of its name, if that [is simple](is_simple).
    simple_name: Option<usize>,
}

impl Part {
    #[inline(always)]
    fn compare_names(&self, other: &Self, out: &[u8]) -> Ordering {
        let (a, b) = (&out[self.start..], &out[other.start..]);
        match self.simple_name.zip(other.simple_name) {
            Some((m, n)) => a[1..=m].cmp(&b[1..=n]),
            None => compare_names(a, b),
        }
    }
}

/// An open object or set.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    /// The place of its first part in `Writer::parts`.
    pub first: usize,
    /// The place of that part in `Writer::out`.
    start: usize,
}

#[derive(Default)]
pub(super) struct Writer {
    pub(super) out: Vec<u8>,
    limit: usize,
    /// The parts of the open objects and sets, outermost first.
    pub(super) parts: Vec<Part>,
    pub(super) order: Order,
    pub(super) orders: usize,
    /// The type whose `Serialize` was called last.
    pub(super) current: &'static str,
    levels: usize,
    deepest: usize,
    calls: usize,
    refusal: Option<Refusal>,
    /// A map key is being written.
    pub(super) in_name: bool,
    /// The next string is JSON text, not data.
    pub(super) expects_raw: bool,
}

impl Writer {
    pub(super) fn new(limit: usize, order: Order) -> Self {
        // Most payloads fit, and growing to this size would cost as much as writing them.
        let (out, parts) = (Vec::with_capacity(512), Vec::with_capacity(16));
        Self { out, parts, limit, order, orders: 1, ..Self::default() }
    }

    pub(super) fn finish(self) -> Result<Form, Refusal> {
        let form = Form { bytes: self.out, depth: self.deepest, orders: self.orders };
        self.refusal.map_or(Ok(form), Err)
    }

    #[cold]
    pub(super) fn refuse<T>(&mut self, refusal: Refusal) -> Step<T> {
        self.refusal.get_or_insert(refusal);
        Err(Stop)
    }

    #[inline]
    pub(super) fn check_running(&self) -> Step {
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

    /// Every call of a user's `Serialize` goes through this, which bounds the recursion.
    pub(super) fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Step {
        self.check_running()?;
        if self.calls == MAX_CALLS {
            return self.refuse(TOO_DEEP);
        }
        self.calls += 1;
        self.current = std::any::type_name::<T>();
        let written = value.serialize(&mut *self);
        self.calls -= 1;
        written.or_else(|Stop| self.refuse(FAILED))
    }

    /// Writes a string that contains JSON text as the value that it spells.
    pub(super) fn raw_value<T: Serialize + ?Sized>(&mut self, text: &T) -> Step {
        self.expects_raw = true;
        self.value(text)?;
        if self.expects_raw {
            return self.refuse(BAD_RAW);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn open(&mut self, bracket: u8) -> Step {
        if self.levels == MAX_LEVELS {
            return self.refuse(TOO_DEEP);
        }
        self.levels += 1;
        self.deepest = self.deepest.max(self.levels);
        self.push(&[bracket])
    }

    #[inline]
    pub(super) fn close(&mut self, bracket: u8) -> Step {
        self.levels -= 1;
        self.push(&[bracket])
    }

    /// Opens an object or a set, whose parts can be put in order later.
    #[inline]
    pub(super) fn open_parts(&mut self, bracket: u8) -> Step<Parts> {
        self.open(bracket)?;
        Ok(Parts { first: self.parts.len(), start: self.out.len() })
    }

    /// Writes `"name":`, and returns what `end_part` needs.
    pub(super) fn begin_member<T: Serialize + ?Sized>(&mut self, name: &T) -> Step<Part> {
        let part = self.begin_part()?;
        self.in_name = true;
        self.value(name)?;
        self.in_name = false;
        match self.out.get(part.start) {
            Some(b'"') => {}
            Some(b'-' | b'0'..=b'9' | b't' | b'f') => {
                self.push(b"\"\"")?;
                self.out[part.start..].rotate_right(1);
            }
            _ => return self.refuse(BAD_NAME),
        }
        let name = self.out.get(part.start + 1..self.out.len() - 1);
        let simple_name = name.filter(|name| is_simple(name)).map(<[u8]>::len);
        self.push(b":")?;
        Ok(Part { simple_name, ..part })
    }

    /// [`begin_member`](Self::begin_member) for a struct's field. It is inlined so that the
    /// compiler can test the constant name once.
    #[inline(always)]
    pub(super) fn begin_field(&mut self, name: &str) -> Step<Part> {
        if !is_simple(name.as_bytes()) {
            return self.begin_member(name);
        }
        let part = self.begin_part()?;
        self.check_room(name.len() + 3)?;
        self.out.push(b'"');
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
        Ok(Part { simple_name: Some(name.len()), ..part })
    }

    /// Writes the comma that all but the first element or member needs.
    #[inline]
    pub(super) fn begin_part(&mut self) -> Step<Part> {
        if !matches!(self.out.last(), Some(b'[' | b'{')) {
            self.push(b",")?;
        }
        Ok(Part { start: self.out.len(), end: self.out.len(), simple_name: None })
    }

    #[inline]
    pub(super) fn end_part(&mut self, part: Part) {
        self.parts.push(Part { end: self.out.len(), ..part });
    }

    /// Puts the members in order.
    pub(super) fn close_object(&mut self, object: Parts) -> Step {
        // If a user's `Serialize` ignored an error, `parts` may still have the members of an object
        // that was never closed.
        self.check_running()?;
        let (out, members) = (&self.out[..], &mut self.parts[object.first..]);
        let order = |a: &Part, b: &Part| a.compare_names(b, out);
        if !members.is_sorted_by(|a, b| order(a, b).is_lt()) {
            members.sort_unstable_by(order);
            if !members.is_sorted_by(|a, b| order(a, b).is_lt()) {
                return self.refuse(DUPLICATE);
            }
            self.rewrite(object);
        }
        self.parts.truncate(object.first);
        self.close(b'}')
    }

    /// Writes the parts again, in the order that they now have. A byte moves only for the objects and sets around it,
    /// so at most `MAX_LEVELS` times.
    pub(super) fn rewrite(&mut self, Parts { first, start }: Parts) {
        let end = self.out.len();
        self.out.reserve(end - start + 1);
        for part in &self.parts[first..] {
            self.out.extend_from_within(part.start..part.end);
            self.out.push(b',');
        }
        self.out.copy_within(end.., start);
        self.out.truncate(end);
    }
}
