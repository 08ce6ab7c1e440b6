//! The transaction that has a claim.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use idem_core::store::{Enqueued, JobUpdate, Savepoints, async_trait};
use idem_core::{Error, RequestId};

use crate::driver::{Driver, Pool, Session};
use crate::report::Address;

pub(crate) const SAVE: &str = "SAVEPOINT idem_savepoint";
pub(crate) const RELEASE: &str = "RELEASE idem_savepoint";
pub(crate) const UNDO: &str = "ROLLBACK TO idem_savepoint; RELEASE idem_savepoint";

/// An open transaction on a connection from a pool of type `P`. It rolls back on drop.
pub struct Transaction<P: Pool> {
    pub(crate) session: <P::Driver as Driver>::Session,
    /// The claimed row, or each row of a batch.
    pub(crate) row: Address,
    pub(crate) rows: HashMap<RequestId, Address>,
    /// The accounts of a batch's claims and replays.
    pub(crate) accounts: Vec<String>,
    /// Whether the row is a claim's, which already has a completed request's state and times.
    pub(crate) claimed: bool,
    /// The transaction's id and the session's, if a write could escape from it.
    pub(crate) exposed: Option<String>,
    /// The hold limit, which also bounds the wait for a standby.
    pub(crate) hold_limit: Duration,
    pub(crate) follow_ups: Vec<Enqueued>,
    pub(crate) job: Option<JobUpdate>,
}

impl<P: Pool> Transaction<P> {
    pub(crate) fn new(mut session: <P::Driver as Driver>::Session, hold_limit: Duration) -> Self {
        session.lend();
        Self {
            session,
            row: Address::default(),
            rows: HashMap::new(),
            accounts: Vec::new(),
            claimed: false,
            exposed: None,
            hold_limit,
            follow_ups: Vec::new(),
            job: None,
        }
    }
}

impl<P: Pool> Deref for Transaction<P> {
    type Target = <<P::Driver as Driver>::Session as Deref>::Target;

    fn deref(&self) -> &Self::Target {
        &self.session
    }
}

impl<P: Pool<Driver: Driver<Session: DerefMut>>> DerefMut for Transaction<P> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.session
    }
}

#[async_trait]
impl<P: Pool> Savepoints for Transaction<P> {
    async fn save(&mut self) -> Result<(), Error> {
        Ok(self.session.script(SAVE).await?)
    }

    async fn release(&mut self) -> Result<(), Error> {
        Ok(self.session.script(RELEASE).await?)
    }

    async fn undo(&mut self) -> Result<(), Error> {
        Ok(self.session.script(UNDO).await?)
    }
}

impl<P: Pool> std::fmt::Debug for Transaction<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
