//! A caller's transaction for the backend in memory.

use std::sync::Arc;

use idem_conformance::Fault;
use idem_core::store::{
    Claim, Claimed, Enqueued, IdempotencyStore, JoinStore, Reading, Receipt, Savepoints,
    async_trait,
};
use idem_core::{Error, State};
use tokio::task::yield_now;

use crate::flaws::Flaw;
use crate::memory::{Database, Store, Transaction, Write};

pub struct Caller {
    writes: Vec<Write>,
    requests: Vec<(Receipt, Vec<Enqueued>)>,
    locks: Vec<Transaction>,
    savepoints: Vec<usize>,
    status: Status,
    database: Arc<Database>,
}

#[derive(PartialEq)]
enum Status {
    Open,
    /// It ended under a handler, so each write commits by itself.
    Autocommit,
    /// Another was begun in its place, which cannot commit.
    Replaced,
}

impl Caller {
    pub fn begin(database: &Arc<Database>) -> Self {
        Self {
            writes: Vec::new(),
            requests: Vec::new(),
            locks: Vec::new(),
            savepoints: Vec::new(),
            status: Status::Open,
            database: database.clone(),
        }
    }

    pub fn write(&mut self, write: Write) {
        match self.status {
            Status::Autocommit => self.database.store(vec![write], Vec::new()),
            Status::Open | Status::Replaced => self.writes.push(write),
        }
    }

    pub fn inject(&mut self, fault: Fault) {
        let status = match fault {
            Fault::FailReceipt | Fault::FailStatement => return self.writes.push(Write::Failed),
            Fault::Restart => Status::Replaced,
            _ => Status::Autocommit,
        };
        *self = Self { status, ..Self::begin(&self.database) };
    }

    pub fn commit(self) -> Result<(), Error> {
        if !self.database.has(Flaw::LostTransactionCommits) {
            self.check_open()?;
        }
        self.database.store(self.writes, self.requests);
        Ok(())
    }

    fn check_open(&self) -> Result<(), Error> {
        if self.status == Status::Open { Ok(()) } else { Err(Error::TransactionEnded) }
    }

    fn undo(&mut self, part: &Part) {
        let all = self.database.has(Flaw::UndoTakesCallersWrites);
        if let Some(start) = &part.start {
            if !self.database.has(Flaw::UndoKeepsWrites) {
                self.writes.truncate(if all { 0 } else { start.writes });
            }
            self.requests.truncate(start.requests);
            self.locks.truncate(start.locks);
        }
    }
}

/// How much the caller had when a part began.
struct Start {
    writes: usize,
    requests: usize,
    locks: usize,
}

pub struct Part {
    start: Option<Start>,
    held: Receipt,
}

#[async_trait]
impl JoinStore<Caller, ()> for Store {
    type Part = Part;

    fn part(&self, _: usize, held: Receipt) -> Part {
        Part { start: None, held }
    }

    async fn claim_in(
        &self,
        tx: &mut Caller,
        part: &mut Part,
        claim: &Claim<'_>,
    ) -> Result<Claimed<()>, Error> {
        let (writes, requests, locks) = (tx.writes.len(), tx.requests.len(), tx.locks.len());
        part.start = Some(Start { writes, requests, locks });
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
        _: &mut Part,
        receipt: Receipt,
        follow_ups: Vec<Enqueued>,
    ) -> Result<(), Error> {
        tx.check_open()?;
        if tx.writes.contains(&Write::Failed) {
            return Err(Error::CommitRejected { retryable: false, source: "it has failed".into() });
        }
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
        if !self.0.has(Flaw::LostPartUnnoticed) {
            tx.check_open()?;
        }
        tx.undo(part);
        Ok(())
    }

    async fn hold_in(&self, tx: &mut Caller, part: &mut Part) -> Result<bool, Error> {
        tx.inject(Fault::Restart);
        let mut tables = self.0.tables();
        let held = self.0.record(&tables, &part.held);
        let record = tables.records.entry(self.0.row(&part.held.id)).or_insert(held);
        Ok(record.header.state == State::Held)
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
        self.check_open()?;
        let start = self.savepoints.pop().unwrap();
        self.writes.truncate(start);
        Ok(())
    }
}
