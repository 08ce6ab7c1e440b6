//! Numbers. Each decimal value has one form, whether it arrives as an integer, a float or text, and a float stands
//! for its shortest digits.

use super::writer::{Step, Writer};
use super::{BAD_RAW, HUGE_EXPONENT, NOT_FINITE};

/// ECMAScript writes an exponent once more digits than this stand before the point.
const PLAIN_DIGITS: usize = 21;
/// No double needs more significant digits.
const DOUBLE_DIGITS: usize = 17;
/// The length of `u128::MAX`.
const INTEGER_DIGITS: usize = 39;

impl Writer {
    pub(super) fn integer(&mut self, integer: impl itoa::Integer) -> Step {
        let mut buffer = itoa::Buffer::new();
        let text = buffer.format(integer);
        // A long integer in a map key gets no exponent. The key is a string, and has to equal the
        // same digits given as a string.
        if text.len() <= PLAIN_DIGITS || self.in_name {
            self.push(text.as_bytes())
        } else {
            self.decimal(text)
        }
    }

    pub(super) fn double(&mut self, float: f64) -> Step {
        if !float.is_finite() {
            return self.refuse(NOT_FINITE);
        }
        self.push(ryu_js::Buffer::new().format_finite(float).as_bytes())
    }

    pub(super) fn single(&mut self, float: f32) -> Step {
        if !float.is_finite() {
            return self.refuse(NOT_FINITE);
        }
        self.decimal(ryu_js::Buffer::new().format_finite(float))
    }

    /// Writes a JSON number with all its significant digits, laid out as ECMAScript would. The result is that of
    /// `double` whenever a double's shortest digits spell the same value.
    pub(super) fn decimal(&mut self, text: &str) -> Step {
        let (sign, text) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
        let magnitude = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
        let is_digits =
            |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let is_padded = whole.len() > 1 && whole.starts_with('0');
        if is_padded || ![whole, fraction, magnitude].into_iter().all(is_digits) {
            return self.refuse(BAD_RAW);
        }

        let joined = [whole, fraction].concat();
        let unpadded = joined.trim_start_matches('0');
        let digits = unpadded.trim_end_matches('0');
        if digits.is_empty() {
            return self.push(b"0");
        }
        let Ok(exponent) = exponent.parse::<i64>() else {
            return self.refuse(HUGE_EXPONENT);
        };
        // The value is 0.DIGITS times ten to this power.
        let point = i128::from(exponent) + unpadded.len() as i128 - fraction.len() as i128;
        // RFC 8785 covers only doubles. A number with more digits than any double is written
        // without an exponent for longer, so that a 128-bit integer stays an integer.
        let plain = if digits.len() > DOUBLE_DIGITS { INTEGER_DIGITS } else { PLAIN_DIGITS };

        let zeros = |count: usize| &"000000000000000000000"[..count];
        let power;
        let parts = if (1..=plain as i128).contains(&point) {
            match digits.split_at_checked(point as usize) {
                Some((whole, fraction)) if !fraction.is_empty() => [whole, ".", fraction, ""],
                _ => [digits, zeros(point as usize - digits.len()), "", ""],
            }
        } else if (-5..=0).contains(&point) {
            ["0.", zeros(-point as usize), digits, ""]
        } else {
            let (first, rest) = digits.split_at(1);
            power = format!("e{:+}", point - 1);
            [first, if rest.is_empty() { "" } else { "." }, rest, &power]
        };
        self.push(sign.as_bytes())?;
        parts.iter().try_for_each(|part| self.push(part.as_bytes()))
    }
}
