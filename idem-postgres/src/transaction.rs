//! The transaction that holds a claim.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use idem_core::Error;
use idem_core::store::{Savepoints, async_trait};

use crate::driver::{Driver, Session};

/// An open transaction on a connection from a pool of type `P`. It rolls back on drop.
pub struct Transaction<P: Driver> {
    pub(crate) session: P::Session,
    /// The transaction's id, by which the receipt knows that the handler has not started another.
    pub(crate) xid: String,
    /// The address of the claimed row.
    pub(crate) row: String,
    /// The hold limit, which also bounds the wait for a standby.
    pub(crate) hold: Duration,
}

impl<P: Driver> Deref for Transaction<P> {
    type Target = <P::Session as Deref>::Target;

    fn deref(&self) -> &Self::Target {
        &self.session
    }
}

impl<P: Driver<Session: DerefMut>> DerefMut for Transaction<P> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.session
    }
}

#[async_trait]
impl<P: Driver> Savepoints for Transaction<P> {
    async fn save(&mut self) -> Result<(), Error> {
        Ok(self.session.batch("SAVEPOINT idem_savepoint").await?)
    }

    async fn release(&mut self) -> Result<(), Error> {
        Ok(self.session.batch("RELEASE idem_savepoint").await?)
    }

    async fn undo(&mut self) -> Result<(), Error> {
        Ok(self.session.batch("ROLLBACK TO idem_savepoint; RELEASE idem_savepoint").await?)
    }
}
