//! Assertions on answers and on rows. Each panics at the line of the case that made it.

use std::fmt;

use idem_core::{Error, Outcome};

use crate::Result;

/// What a request came to. An order's result is its number.
pub(crate) type Answer<T = i64> = Result<Outcome<T>>;

/// Stands in for [`Error::code`] when the error is not the ledger's.
pub(crate) const HANDLER_ERROR: &str = "the handler's error";

pub(crate) trait Expect<T>: Sized {
    /// `"first"`, `"replay"`, `"dropped"`, `"panicked"`, the code of the ledger's error, or
    /// [`HANDLER_ERROR`].
    fn kind(&self) -> &'static str;

    /// The ledger's error, if that is what this is.
    fn error(&self) -> Option<&Error>;

    /// Asserts that the answer is of one of these kinds.
    #[track_caller]
    fn one_of(self, kinds: &[&str]) -> Answer<T>;

    #[track_caller]
    fn is(self, kind: &str) {
        drop(self.one_of(&[kind]));
    }

    #[track_caller]
    fn first(self) -> T {
        self.one_of(&["first"]).expect("checked").value
    }

    #[track_caller]
    fn replay(self) -> T {
        self.one_of(&["replay"]).expect("checked").value
    }
}

impl<T> Expect<T> for Answer<T> {
    fn kind(&self) -> &'static str {
        match self {
            Ok(outcome) if outcome.replayed => "replay",
            Ok(_) => "first",
            Err(error) => match error.downcast_ref::<Cut>() {
                Some(cut) => cut.kind(),
                None => self.error().map_or(HANDLER_ERROR, Error::code),
            },
        }
    }

    fn error(&self) -> Option<&Error> {
        self.as_ref().err()?.downcast_ref()
    }

    fn one_of(self, kinds: &[&str]) -> Self {
        let (kind, expected) = (self.kind(), kinds.join(" or "));
        let cause = self.as_ref().err().map(|error| format!(" ({error})")).unwrap_or_default();
        assert!(kinds.contains(&kind), "expected {expected}, got {kind}{cause}");
        self
    }
}

/// Why a call gave no answer.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Cut {
    Dropped,
    Panicked,
}

impl Cut {
    fn kind(self) -> &'static str {
        match self {
            Self::Dropped => "dropped",
            Self::Panicked => "panicked",
        }
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind())
    }
}

impl std::error::Error for Cut {}

/// What is committed in the database.
#[must_use]
pub(crate) struct Rows {
    pub orders: Vec<i64>,
    pub records: i64,
}

impl Rows {
    /// Asserts exactly these orders, and this many rows in the ledger.
    #[track_caller]
    pub fn are(mut self, orders: &[i64], records: usize) {
        let mut orders = orders.to_vec();
        orders.sort_unstable();
        self.orders.sort_unstable();
        assert_eq!(self.orders, orders, "the wrong orders are stored");
        assert_eq!(self.records, records as i64, "the ledger has the wrong number of rows");
    }
}
