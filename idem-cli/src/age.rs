//! A length of time, as people type one.

use std::time::Duration;

/// This many years still fit in a `Duration`.
const LARGEST_SUM: f64 = 5e11;

pub fn parse(text: &str) -> Result<Duration, String> {
    // humantime can panic on an overflow, so add up the numbers first and refuse a huge sum. As in
    // humantime, digits with white space between them are one number.
    let whole = |number: &str| {
        let digits = number.chars().take_while(|&c| c != '.').filter_map(|c| c.to_digit(10));
        digits.fold(0.0, |sum, digit| sum * 10.0 + f64::from(digit))
    };
    if text.split(char::is_alphabetic).map(whole).sum::<f64>() > LARGEST_SUM {
        return Err("it is too long, or needs a larger unit".into());
    }
    humantime::parse_duration(text).map_err(|error| error.to_string())
}
