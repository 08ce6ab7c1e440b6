//! JSON text inside a payload: a `RawValue`, or a `Number` under `arbitrary_precision`.
//!
//! serde_json's own reader will not do: depending on its features it rounds numbers and gives some member names a
//! meaning, and it stops one level short of the limit.

use std::borrow::Cow;

use super::BAD_RAW;
use super::writer::{Step, Writer};

pub(super) fn write(writer: &mut Writer, text: &str) -> Step {
    let mut reader = Reader { writer, rest: text };
    reader.value()?;
    match reader.peek() {
        None => Ok(()),
        Some(_) => reader.writer.refuse(BAD_RAW),
    }
}

struct Reader<'a> {
    writer: &'a mut Writer,
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn value(&mut self) -> Step {
        if self.eat(b'[') {
            self.writer.open(b'[')?;
            self.list(b']', |reader| {
                reader.writer.begin_part()?;
                reader.value()
            })?;
            self.writer.close(b']')
        } else if self.eat(b'{') {
            let object = self.writer.open_parts(b'{')?;
            self.list(b'}', Self::member)?;
            self.writer.close_object(object)
        } else if self.peek() == Some(b'"') {
            let text = self.string()?;
            self.writer.string(&text)
        } else {
            let end = self.rest.find([',', ']', '}', ' ', '\t', '\n', '\r']);
            let word;
            (word, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
            match word {
                "null" | "true" | "false" => self.writer.push(word.as_bytes()),
                _ => self.writer.decimal(word),
            }
        }
    }

    fn list(&mut self, closer: u8, item: impl Fn(&mut Self) -> Step) -> Step {
        if self.eat(closer) {
            return Ok(());
        }
        item(self)?;
        while self.eat(b',') {
            item(self)?;
        }
        self.expect(closer)
    }

    fn member(&mut self) -> Step {
        let name = self.string()?;
        let part = self.writer.begin_member(&*name)?;
        self.expect(b':')?;
        self.value()?;
        self.writer.end_part(part);
        Ok(())
    }

    fn string(&mut self) -> Step<Cow<'a, str>> {
        self.peek();
        let text = self.rest;
        self.expect(b'"')?;
        let (mut end, mut has_escapes) = (1, false);
        loop {
            match text.as_bytes().get(end) {
                Some(b'"') => break,
                Some(b'\\') => (end, has_escapes) = (end + 2, true),
                Some(0x20..) => end += 1,
                _ => return self.writer.refuse(BAD_RAW),
            }
            // Decoding shrinks a string to a sixth at most (`\u0041` becomes `A`). So a huge one
            // can be refused here, before it is read to its end or copied.
            self.writer.check_room(end / 6)?;
        }
        self.rest = &text[end + 1..];
        if !has_escapes {
            return Ok(Cow::Borrowed(&text[1..end]));
        }
        serde_json::from_str(&text[..=end]).map(Cow::Owned).or_else(|_| self.writer.refuse(BAD_RAW))
    }

    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r']);
        self.rest.bytes().next()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        if found {
            self.rest = &self.rest[1..];
        }
        found
    }

    fn expect(&mut self, byte: u8) -> Step {
        if self.eat(byte) { Ok(()) } else { self.writer.refuse(BAD_RAW) }
    }
}
