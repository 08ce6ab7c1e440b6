//! A moment in the past, as people type one.

use std::time::{Duration, SystemTime};

use idem::store::RecordStore;
use idem::{Error, Ledger};

#[derive(Clone, Copy, Debug)]
pub enum Since {
    At(SystemTime),
    Ago(Duration),
}

impl Since {
    /// An age counts back from the database's time, since stored times go by that.
    pub async fn moment(self, ledger: &Ledger<impl RecordStore>) -> Result<SystemTime, Error> {
        let start = SystemTime::UNIX_EPOCH;
        Ok(match self {
            Self::At(time) => time,
            Self::Ago(age) => {
                ledger.now().await?.checked_sub(age).map_or(start, |it| it.max(start))
            }
        })
    }
}

pub fn parse(typed: &str) -> Result<Since, &'static str> {
    let text = typed.trim();
    let is_dated = text.get(4..5) == Some("-");
    let moment = if is_dated {
        dated(&text.to_ascii_uppercase()).map(Since::At)
    } else {
        crate::age::parse(text.trim_end_matches("ago").trim_end()).ok().map(Since::Ago)
    };
    moment.ok_or(
        "write a date (2026-03-01), a time (2026-03-01T09:30:00+01:00) or an age (30min, 2h, 7d)",
    )
}

/// humantime reads only whole times in UTC, so this fills in the rest and applies the offset.
fn dated(text: &str) -> Option<SystemTime> {
    let (date, rest) = text.split_at_checked(10).filter(|_| text.is_ascii())?;
    let rest = rest.trim_start_matches(['T', ' ']);
    let (clock, zone) = rest.split_at(rest.find(['Z', 'U', '+', '-']).unwrap_or(rest.len()));
    let clock = match clock.trim_end() {
        "" => "00:00:00".into(),
        clock if clock.len() <= 5 => format!("{clock:0>5}:00"),
        clock => format!("{clock:0>8}"),
    };
    let time = humantime::parse_rfc3339(&format!("{date}T{clock}Z")).ok()?;
    match zone.split_at_checked(1) {
        None | Some(("Z", "") | ("U", "TC")) => Some(time),
        Some(("+", zone)) => time.checked_sub(offset(zone)?),
        Some(("-", zone)) => time.checked_add(offset(zone)?),
        Some(_) => None,
    }
}

/// `01`, `0130` or `01:30`.
fn offset(text: &str) -> Option<Duration> {
    let (hours, minutes) = text.split_at_checked(2)?;
    let minutes = if minutes.is_empty() { "00" } else { minutes.trim_start_matches(':') };
    let (hours, minutes) = (hours.parse::<u64>().ok()?, minutes.parse::<u64>().ok()?);
    (hours < 24 && minutes < 60).then(|| Duration::from_secs((hours * 60 + minutes) * 60))
}
