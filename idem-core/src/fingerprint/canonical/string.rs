//! Strings: their escapes, and their order as member names.

use std::cmp::Ordering;
use std::fmt::{self, Display, Write};

use super::FAILED;
use super::writer::{Step, Stop, Writer};

impl Writer {
    #[inline]
    pub(super) fn string(&mut self, text: &str) -> Step {
        self.push(b"\"")?;
        self.escape(text)?;
        self.push(b"\"")
    }

    /// Writes the text as it is produced, so that an endless `Display` meets the limit.
    pub(super) fn display<T: Display + ?Sized>(&mut self, text: &T) -> Step {
        struct Escaping<'a>(&'a mut Writer);
        impl Write for Escaping<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0.escape(text).map_err(|Stop| fmt::Error)
            }
        }
        self.push(b"\"")?;
        write!(Escaping(self), "{text}").or_else(|_| self.refuse(FAILED))?;
        self.push(b"\"")
    }

    fn escape(&mut self, text: &str) -> Step {
        self.check_room(text.len())?;
        let mut rest = text.as_bytes();
        loop {
            let (plain, tail) = rest.split_at(plain_prefix(rest));
            self.push(plain)?;
            let Some((&byte, tail)) = tail.split_first() else {
                return Ok(());
            };
            match byte {
                b'"' | b'\\' => self.push(&[b'\\', byte]),
                0x08 => self.push(b"\\b"),
                b'\t' => self.push(b"\\t"),
                b'\n' => self.push(b"\\n"),
                0x0c => self.push(b"\\f"),
                b'\r' => self.push(b"\\r"),
                _ => {
                    let low = b"0123456789abcdef"[usize::from(byte & 0xf)];
                    self.push(&[b'\\', b'u', b'0', b'0', b'0' + (byte >> 4), low])
                }
            }?;
            rest = tail;
        }
    }
}

#[inline]
const fn is_plain(byte: u8) -> bool {
    (byte >= 0x20) & (byte != b'"') & (byte != b'\\')
}

/// [`is_plain`] as a table, which is quicker for one byte at a time.
const PLAIN: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 256 {
        table[byte] = is_plain(byte as u8);
        byte += 1;
    }
    table
};

/// How many leading bytes need no escape.
fn plain_prefix(bytes: &[u8]) -> usize {
    // With no early exit inside a block, the compiler tests all of it in a few vector instructions.
    let is_all_plain = |block: &&[u8; 16]| block.iter().fold(true, |all, it| all & is_plain(*it));
    let skipped = 16 * bytes.as_chunks().0.iter().take_while(is_all_plain).count();
    let rest = &bytes[skipped..];
    skipped + rest.iter().position(|&byte| !PLAIN[usize::from(byte)]).unwrap_or(rest.len())
}

/// Whether a name is written as it is, and sorts as its bytes do.
#[inline]
pub(super) fn is_simple(name: &[u8]) -> bool {
    name.iter().all(|&byte| PLAIN[usize::from(byte)] && byte < 0xee)
}

/// Orders the written strings at the start of `a` and `b` by the UTF-16 code units of their text.
pub(super) fn compare_names(a: &[u8], b: &[u8]) -> Ordering {
    sort_key(a).cmp(sort_key(b))
}

fn sort_key(written: &[u8]) -> impl Iterator<Item = u8> {
    let mut bytes = written[1..].iter().copied();
    std::iter::from_fn(move || match bytes.next()? {
        b'"' => None,
        b'\\' => Some(match bytes.next()? {
            b'b' => 0x08,
            b't' => b'\t',
            b'n' => b'\n',
            b'f' => 0x0c,
            b'r' => b'\r',
            b'u' => ((bytes.nth(2)? & 1) << 4) | char::from(bytes.next()?).to_digit(16)? as u8,
            itself => itself,
        }),
        // These bytes start the characters U+E000 to U+FFFF. UTF-16 sorts those after the surrogate
        // pairs, whose UTF-8 starts with F0 to F4, so they are moved up. Everywhere else the two
        // encodings sort alike.
        lead @ (0xee | 0xef) => Some(lead | 0xf0),
        byte => Some(byte),
    })
}
