//! Where a request, a job or a follow-up stands.

use std::{fmt, str::FromStr};

use super::Error;

macro_rules! states {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$about])*
        /// It displays as, and parses from, its name in snake case.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            /// The name, which is also what a store keeps.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self, Error> {
                match name {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(Error::InvalidArgument { what: "state", reason: concat!("use one of" $(, " ", $text)*) }),
                }
            }
        }
    };
}

states! {
    /// Where a request stands.
    State {
        /// Nothing has committed. An attempt could yet commit, unless you
        /// [`void`](crate::Ledger::void) the key.
        NotRecorded = "not_recorded",
        /// It is a job that has been accepted and has not ended.
        Running = "running",
        /// It is a job, or a request whose handler ended its transaction, that waits for an
        /// operator to [`resolve`](crate::Ledger::resolve) it.
        Held = "held",
        /// It happened, and its result replays.
        Completed = "completed",
        /// It is a job that ended in failure, and that replays.
        Failed = "failed",
        /// Its result has expired or was erased. The key is refused.
        Expired = "expired",
        /// It did not happen, and now it never will.
        Voided = "voided",
    }
}

impl State {
    /// Whether there is an answer to replay, which a window or an erasure can take away.
    pub(crate) fn replays(self) -> bool {
        matches!(self, Self::Completed | Self::Failed)
    }

    pub(crate) fn is_tombstone(self) -> bool {
        matches!(self, Self::Expired | Self::Voided)
    }

    pub(crate) fn is_unfinished(self) -> bool {
        matches!(self, Self::Running | Self::Held)
    }
}

states! {
    /// Where a follow-up stands.
    Delivery {
        /// It waits for its turn, is being delivered, or will be tried again.
        Pending = "pending",
        /// The relay gave up. It blocks the rest of its line until it is retried or skipped.
        Dead = "dead",
        /// The relay's function returned `Ok`.
        Delivered = "delivered",
        /// An operator dropped it.
        Skipped = "skipped",
    }
}

impl Delivery {
    /// Whether it is delivered or skipped.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Delivered | Self::Skipped)
    }
}

states! {
    /// Why a job is pausing, is held or has failed.
    Reason {
        /// It said that what it waits for is not ready.
        NotYet = "not_yet",
        /// Its last run met an error, and it will be run again.
        Failing = "failing",
        /// It kept failing, and has no attempts left.
        OutOfAttempts = "out_of_attempts",
        /// A call may or may not have happened.
        InDoubt = "in_doubt",
        /// A local step ended its transaction, so it may or may not have happened.
        TransactionEnded = "transaction_ended",
        /// Its code no longer fits the steps, results or payload that are stored.
        CodeChanged = "code_changed",
        /// Its code held it or failed it, or met an error that no retry can mend. Its note says which.
        Code = "code",
        /// An operator cancelled it.
        Cancelled = "cancelled",
        /// An operator failed it.
        Operator = "operator",
    }
}

states! {
    /// What a pending follow-up is waiting for.
    Standing {
        /// For a relay to take it.
        Due = "due",
        /// A relay has it, and it has not failed.
        UnderWay = "under_way",
        /// A delivery has failed, and it is being tried again.
        Failing = "failing",
        /// For an earlier one in its line.
        WaitingInLine = "waiting_in_line",
        /// For its delay to end.
        Delayed = "delayed",
    }
}
