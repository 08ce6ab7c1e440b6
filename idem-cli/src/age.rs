//! A length of time, as people type one.

use std::time::Duration;

/// This many years still fit in a `Duration`.
const LARGEST_SUM: f64 = 5e11;

pub fn parse(text: &str) -> Result<Duration, String> {
    // humantime panics where a whole second of smaller units overflows the seconds. It reads a
    // number across white space.
    let whole = |number: &str| {
        let digits = number.chars().take_while(|&c| c != '.').filter_map(|c| c.to_digit(10));
        digits.fold(0.0, |sum, digit| sum * 10.0 + f64::from(digit))
    };
    if text.split(char::is_alphabetic).map(whole).sum::<f64>() > LARGEST_SUM {
        return Err("it is too long, or needs a larger unit".into());
    }
    humantime::parse_duration(text).map_err(|error| error.to_string())
}
