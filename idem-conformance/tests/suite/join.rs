//! A caller's transaction for the backend in memory.

use std::sync::Arc;

use idem_core::Error;
use idem_core::store::{
    Claim, Claimed, Enqueued, IdempotencyStore, JoinStore, Reading, Receipt, Savepoints,
    async_trait,
};
use tokio::task::yield_now;

use crate::flaws::Flaw;
use crate::memory::{Database, Store, Transaction, Write};

pub struct Caller {
    pub writes: Vec<Write>,
    requests: Vec<(Receipt, Vec<Enqueued>)>,
    locks: Vec<Transaction>,
    savepoints: Vec<usize>,
    database: Arc<Database>,
}

impl Caller {
    pub fn begin(database: &Arc<Database>) -> Self {
        let database = database.clone();
        Self {
            writes: Vec::new(),
            requests: Vec::new(),
            locks: Vec::new(),
            savepoints: Vec::new(),
            database,
        }
    }

    pub fn commit(self) {
        self.database.store(self.writes, self.requests);
    }

    fn undo(&mut self, part: &Part) {
        let all = self.database.has(Flaw::UndoTakesCallersWrites);
        if let Some(start) = part {
            if !self.database.has(Flaw::UndoKeepsWrites) {
                self.writes.truncate(if all { 0 } else { start.writes });
            }
            self.requests.truncate(start.requests);
            self.locks.truncate(start.locks);
        }
    }
}

/// How much the caller had when a part began.
pub struct Start {
    writes: usize,
    requests: usize,
    locks: usize,
}

type Part = Option<Start>;

#[async_trait]
impl JoinStore<Caller, ()> for Store {
    type Part = Part;

    fn part(&self, _: usize, _: Receipt) -> Part {
        None
    }

    async fn claim_in(
        &self,
        tx: &mut Caller,
        part: &mut Part,
        claim: &Claim<'_>,
    ) -> Result<Claimed<()>, Error> {
        let (writes, requests, locks) = (tx.writes.len(), tx.requests.len(), tx.locks.len());
        *part = Some(Start { writes, requests, locks });
        if let Some((own, _)) = tx.requests.iter().find(|(own, _)| own.id == *claim.id) {
            let tables = self.0.tables();
            return Ok(if self.0.has(Flaw::OwnReceiptUnseen) {
                Claimed::Won((), self.0.reading(&tables, claim.id))
            } else {
                Claimed::Found(Reading::new(Some(self.0.record(&tables, own)), tables.now()))
            });
        }
        Ok(match self.claim(claim).await? {
            Claimed::Found(reading) => Claimed::Found(reading),
            Claimed::Won(lock, mut reading) => {
                tx.locks.push(*lock);
                reading.extras.horizon.take_if(|_| self.0.has(Flaw::JoinOmitsHorizon));
                Claimed::Won((), reading)
            }
        })
    }

    async fn finish_in(
        &self,
        tx: &mut Caller,
        _: &Part,
        receipt: Receipt,
        follow_ups: Vec<Enqueued>,
    ) -> Result<(), Error> {
        if self.0.has(Flaw::ReceiptOutsideCallersTransaction) {
            self.0.store(Vec::new(), vec![(receipt, follow_ups)]);
        } else {
            tx.requests.push((receipt, follow_ups));
        }
        if self.0.has(Flaw::PartEndsItsLock) {
            tx.locks.pop();
        }
        yield_now().await;
        Ok(())
    }

    async fn undo_in(&self, tx: &mut Caller, part: &mut Part) -> Result<(), Error> {
        tx.undo(part);
        Ok(())
    }

    async fn hold_in(&self, _: &mut Caller, _: &mut Part) -> Result<bool, Error> {
        unreachable!("its transactions never end under a handler")
    }

    fn savepoints(tx: &mut Caller) -> Box<dyn Savepoints + '_> {
        Box::new(tx)
    }

    fn abandon_in(&self, tx: &mut Caller, part: &Part) {
        if !self.0.has(Flaw::AbandonedPartCommits) {
            tx.undo(part);
        }
    }
}

#[async_trait]
impl Savepoints for &mut Caller {
    async fn save(&mut self) -> Result<(), Error> {
        self.savepoints.push(self.writes.len());
        Ok(())
    }

    async fn release(&mut self) -> Result<(), Error> {
        self.savepoints.pop();
        Ok(())
    }

    async fn undo(&mut self) -> Result<(), Error> {
        let start = self.savepoints.pop().unwrap();
        self.writes.truncate(start);
        Ok(())
    }
}
