//! Where a request stands.

use std::{fmt, str::FromStr};

use crate::Error;

/// Where a request stands. It displays as, and parses from, its name in snake case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum State {
    /// Nothing has committed. An attempt may still be on its way, unless you
    /// [`void`](crate::Ledger::void) the key.
    NotRecorded,
    /// It happened, and its result replays.
    Completed,
    /// Its result has expired or was erased. The key is refused.
    Expired,
    /// It did not happen, and now it never will.
    Voided,
}

impl State {
    const ALL: [Self; 4] = [Self::NotRecorded, Self::Completed, Self::Expired, Self::Voided];

    /// The name, which is also what a store keeps.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NotRecorded => "not_recorded",
            Self::Completed => "completed",
            Self::Expired => "expired",
            Self::Voided => "voided",
        }
    }

    /// Whether there is an answer to replay, which a window or an erasure can take away.
    pub(crate) fn replays(self) -> bool {
        self == Self::Completed
    }

    pub(crate) fn is_tombstone(self) -> bool {
        matches!(self, Self::Expired | Self::Voided)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for State {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let reason = "it is none of not_recorded, completed, expired and voided";
        let known = Self::ALL.into_iter().find(|state| state.as_str() == name);
        known.ok_or(Error::InvalidId { part: "state", reason })
    }
}
