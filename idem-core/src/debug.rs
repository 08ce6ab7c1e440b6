//! `Debug` for the types that carry content, or a user's code. It shows only the fields named here,
//! so that no payload, result or body reaches a log, and it asks nothing of a type's parameters.

use std::fmt::{Debug, Formatter, Result};

use crate::jobs::{Job, Remote, Resolution, Steps, Submission, Worker};
use crate::ledger::{Attempt, Begin, Fresh, Joined, Ledger, Outcome, Tx};
use crate::model::{JobStatus, StepStatus};
use crate::outbox::{Message, Relay};
use crate::store::{
    Enqueued, IdempotencyStore, JobUpdate, JobWrite, Leased, Receipt, Record, StartedJob, StoredJob,
};
use crate::upkeep::Lookup;

macro_rules! show {
    ($($name:ident $(<$($parameter:tt),*>)? $([$($bound:tt)*])? { $($field:ident),* })*) => {$(
        impl $(<$($parameter),*>)? Debug for $name $(<$($parameter),*>)? $(where $($bound)*)? {
            fn fmt(&self, f: &mut Formatter<'_>) -> Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($field), &self.$field))*
                    .finish_non_exhaustive()
            }
        }
    )*};
}

show! {
    Attempt<S, T> [S: IdempotencyStore] {}
    Enqueued { id, topic, line, delay }
    Fresh<'r, P> {}
    Job<S, P, T> {}
    JobStatus { owner, due_at, fence, attempts, version, cancelled, steps, key_in_doubt, reason }
    JobUpdate { due_in }
    JobWrite { receipt, update }
    Joined<'t, C> {}
    Leased { follow_up, fence }
    Ledger<S> {}
    Lookup { id, state, reference }
    Message<T> { id, request, attempt }
    Outcome<T> { replayed }
    Receipt { id, state, reference, keep }
    Record { header }
    Relay<S> {}
    Remote<'a, S, T> {}
    StartedJob { id, reference, version }
    StepStatus { name, key, happened, begun_at, finished_at }
    Steps<S> {}
    StoredJob { due }
    Submission<'a, P, C> [C: ?Sized] {}
    Tx<S> [S: IdempotencyStore] {}
    Worker<S> {}
}

impl<S: IdempotencyStore, T> Debug for Begin<S, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(match self {
            Self::First(_) => "First(..)",
            Self::Replay(_) => "Replay(..)",
        })
    }
}

impl Debug for Resolution {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(match self {
            Self::Happened(_) => "Happened(..)",
            Self::DidNotHappen => "DidNotHappen",
            Self::Resume => "Resume",
            Self::Fail => "Fail",
        })
    }
}
