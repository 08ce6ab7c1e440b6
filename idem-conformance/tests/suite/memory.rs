//! A backend in memory, which is sound unless it is given a flaw.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use idem_conformance::Fault;
use idem_core::store::{
    Claim, Claimed, Deadlines, Enqueued, Header, IdempotencyStore, JobUpdate, Purpose, Reading,
    Receipt, Record, Savepoints, StoredAction, StoredJob, async_trait,
};
use idem_core::{Error, RequestId, State};
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout_at};

use crate::flaws::Flaw;
use crate::outbox::Row;

#[derive(Default)]
pub struct Database {
    flaw: Option<Flaw>,
    pub single_writer: bool,
    pub endings: Endings,
    /// How soon `lock_job` gives up, if that is before its deadline.
    pub job_wait: Option<Duration>,
    tables: Mutex<Tables>,
    pub freed: Notify,
}

/// What comes of a handler's `COMMIT` or `ROLLBACK`. Each of these is safe.
#[derive(Default, Clone, Copy, PartialEq)]
pub enum Endings {
    /// The transaction ends, and nothing that the handler writes is stored.
    #[default]
    Discarding,
    /// The statement fails, and the transaction goes on.
    Refused,
    /// The statement is obeyed, each later write commits by itself, and the store says so.
    Autocommitting,
}

#[derive(Default)]
pub struct Tables {
    pub orders: Vec<i64>,
    pub records: BTreeMap<String, Record>,
    pub jobs: HashMap<String, StoredJob>,
    pub actions: Vec<(Option<String>, StoredAction)>,
    pub versions: HashMap<String, u32>,
    pub horizons: HashMap<String, SystemTime>,
    pub clock: Option<SystemTime>,
    pub outbox: Vec<Row>,
    pub last_leased: String,
    pub claimed: HashSet<String>,
    abandoned: Vec<Write>,
    staged_follow_ups: Vec<Enqueued>,
    staged_job: Option<JobUpdate>,
}

#[derive(PartialEq)]
pub enum Write {
    Insert(i64),
    Delete(i64),
    /// A failed statement. It dooms the transaction, unless a savepoint undoes it.
    Failed,
}

impl Database {
    pub fn new(flaw: Option<Flaw>) -> Self {
        Self { flaw, ..Self::default() }
    }

    pub fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap()
    }

    pub fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn release(&self, claimed: &Mutex<Option<String>>) {
        let row = claimed.lock().unwrap().take();
        if let Some(row) = row {
            self.tables().claimed.remove(&row);
            self.freed.notify_waiters();
        }
    }

    pub fn row(&self, id: &RequestId) -> String {
        let mut parts = [id.account(), id.user(), id.operation(), id.key()];
        match self.flaw {
            Some(Flaw::AccountIgnored) => parts[0] = "",
            Some(Flaw::UserIgnored) => parts[1] = "",
            Some(Flaw::OperationIgnored) => parts[2] = "",
            Some(Flaw::CaseFolded) => return parts.join("\0").to_lowercase(),
            Some(Flaw::PartsJoined(separator)) => return parts.join(separator),
            _ => {}
        }
        parts.join("\0")
    }

    pub fn horizon_row<'a>(&self, operation: &'a str) -> &'a str {
        if self.has(Flaw::OneHorizonForAll) { "" } else { operation }
    }

    pub fn record(&self, tables: &Tables, receipt: &Receipt) -> Record {
        let mut result = receipt.result.clone();
        if let Some(result) = &mut result
            && self.has(Flaw::ResultTruncated)
        {
            result.truncate(u16::MAX.into());
        }
        let keep = receipt.keep.filter(|_| !self.has(Flaw::DeadlineIgnored));
        let old = tables.records.get(&self.row(&receipt.id)).map(|old| &old.header);
        let created_at =
            old.filter(|_| !self.has(Flaw::CreationTimeReplaced)).map(|old| old.created_at);
        let state = if self.has(Flaw::StateIgnored) { State::Completed } else { receipt.state };
        let reference = receipt.reference.clone().filter(|_| !self.has(Flaw::ReferenceIgnored));
        let now = tables.now();
        let header =
            Header::new(state, reference, created_at.unwrap_or(now), keep.map(|keep| now + keep));
        Record::new(header, receipt.fingerprint.clone(), result, receipt.payload.clone())
    }

    /// Commits these writes and requests at once.
    pub fn store(&self, writes: Vec<Write>, requests: Vec<(Receipt, Vec<Enqueued>)>) {
        let mut tables = self.tables();
        tables.apply(writes);
        for (receipt, follow_ups) in requests {
            let record = self.record(&tables, &receipt);
            tables.records.insert(self.row(&receipt.id), record);
            self.start_jobs(&mut tables, &receipt);
            self.enqueue(&mut tables, &receipt.id, &follow_ups);
        }
    }

    pub fn reading(&self, tables: &Tables, id: &RequestId) -> Reading {
        let now = tables.now();
        let stale = |record: &Record| record.header.created_at + Duration::from_secs(86_400) < now;
        let forgotten = |record: &Record| self.has(Flaw::ForgetsAfterADay) && stale(record);
        let record = tables.records.get(&self.row(id)).filter(|r| !forgotten(r)).cloned();
        let mut reading = Reading::new(record, now);
        reading.extras.horizon = tables.horizons.get(self.horizon_row(id.operation())).copied();
        reading.extras.job = tables.jobs.get(&self.row(id)).cloned();
        reading
    }
}

impl Tables {
    pub fn now(&self) -> SystemTime {
        self.clock.unwrap_or_else(SystemTime::now)
    }

    fn apply(&mut self, writes: Vec<Write>) {
        for write in writes {
            match write {
                Write::Insert(number) => self.orders.push(number),
                Write::Delete(number) => self.orders.retain(|&order| order != number),
                Write::Failed => {}
            }
        }
    }
}

pub struct Store(pub Arc<Database>);

pub struct Transaction {
    pub writes: Vec<Write>,
    receipt_fails: bool,
    reply_is_lost: bool,
    /// The database ended it, and not the handler.
    aborted: bool,
    /// A write of the handler's was stored without a receipt.
    escaped: bool,
    pub follow_ups: Vec<Enqueued>,
    pub job: Option<JobUpdate>,
    /// They keep the locks of a batch's other requests.
    pub others: Vec<Transaction>,
    pub connection: Option<OwnedSemaphorePermit>,
    database: Arc<Database>,
    /// `None` once the transaction has ended. The database shares it, to end it at the hold limit.
    claimed: Arc<Mutex<Option<String>>>,
    savepoints: Vec<usize>,
}

impl Transaction {
    pub fn begin(database: &Arc<Database>, tables: &mut Tables, row: String) -> Box<Self> {
        Box::new(Self {
            writes: take(&mut tables.abandoned),
            receipt_fails: false,
            reply_is_lost: false,
            aborted: false,
            escaped: false,
            follow_ups: take(&mut tables.staged_follow_ups),
            job: tables.staged_job.take(),
            others: Vec::new(),
            connection: None,
            database: database.clone(),
            claimed: Arc::new(Mutex::new(Some(row))),
            savepoints: Vec::new(),
        })
    }

    /// Has the database end it a little after `hold`, as it does for a frozen process.
    fn limited(self: Box<Self>, hold: Duration) -> Box<Self> {
        let (database, claimed) = (self.database.clone(), self.claimed.clone());
        if !database.has(Flaw::HoldLimitIgnored) {
            tokio::spawn(async move {
                sleep(hold + Duration::from_millis(500)).await;
                database.release(&claimed);
            });
        }
        self
    }

    pub fn end(&mut self) {
        self.database.release(&self.claimed);
    }

    pub fn has_ended(&self) -> bool {
        self.claimed.lock().unwrap().is_none()
    }

    pub fn write(&mut self, write: Write) {
        let autocommits = self.has_ended() && self.database.endings == Endings::Autocommitting;
        if autocommits || self.aborted && self.database.has(Flaw::AutocommitAfterAbort) {
            self.escape(vec![write]);
        } else {
            self.writes.push(write);
        }
    }

    fn escape(&mut self, writes: Vec<Write>) {
        self.escaped = true;
        self.database.tables().apply(writes);
    }

    pub fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::FailReceipt => self.receipt_fails = true,
            Fault::LoseReply => self.reply_is_lost = true,
            Fault::FailStatement | Fault::RejectCommit => self.writes.push(Write::Failed),
            _ if self.database.endings == Endings::Refused && fault != Fault::Abort => {}
            _ => {
                let obeys = self.database.endings == Endings::Autocommitting
                    || self.database.has(Flaw::HandlersCommitStands);
                if fault == Fault::Commit && obeys {
                    let writes = take(&mut self.writes);
                    self.escape(writes);
                }
                self.aborted = fault == Fault::Abort;
                self.end();
            }
        }
    }

    /// Why the database will not commit it, if it will not.
    pub fn check(&self) -> Result<(), Error> {
        let rejected = |why: &str| Error::CommitRejected { retryable: false, source: why.into() };
        if self.has_ended() && !self.database.has(Flaw::EndedTransactionUnnoticed) {
            Err(Error::TransactionEnded)
        } else if self.receipt_fails {
            Err(rejected("the receipt failed"))
        } else if self.writes.contains(&Write::Failed) {
            Err(rejected("a statement failed"))
        } else {
            Ok(())
        }
    }

    /// What the store hears of a commit that took effect.
    pub async fn verdict(&self) -> Result<(), Error> {
        yield_now().await;
        let source = "the connection was lost".into();
        match self.reply_is_lost {
            false => Ok(()),
            true if self.database.has(Flaw::LostReplyCalledRejected) => {
                Err(Error::CommitRejected { retryable: true, source })
            }
            true => Err(Error::CommitUnknown { source }),
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if self.database.has(Flaw::NoRollbackOnDrop) {
            self.database.tables().abandoned.append(&mut self.writes);
        }
        if self.database.has(Flaw::StagedOutlivesRollback) {
            let mut tables = self.database.tables();
            (tables.staged_follow_ups, tables.staged_job) =
                (take(&mut self.follow_ups), self.job.take());
        }
        self.end();
    }
}

#[async_trait]
impl IdempotencyStore for Store {
    // The box gives handlers `DerefMut` to the transaction.
    type Transaction = Box<Transaction>;
    const SINGLE_WRITER: bool = false;

    async fn lock(&self, id: &RequestId, deadlines: Deadlines) -> Result<Self::Transaction, Error> {
        let database = &self.0;
        let row = if database.single_writer { String::new() } else { database.row(id) };
        let impatient = database.has(Flaw::GivesUpOnOtherKeys);
        loop {
            let freed = database.freed.notified();
            let duplicate = {
                let mut tables = database.tables();
                let taken = tables.claimed.contains(&row);
                let pool_is_empty = impatient && tables.claimed.len() >= 2;
                if !(taken || pool_is_empty) || database.has(Flaw::LockExcludesNobody) {
                    tables.claimed.insert(row.clone());
                    let transaction = Transaction::begin(database, &mut tables, row);
                    return Ok(transaction.limited(deadlines.hold));
                }
                taken && !database.single_writer
            };
            let deadline =
                if duplicate || impatient { deadlines.duplicate } else { deadlines.store };
            if timeout_at(deadline, freed).await.is_err() {
                return Err(if duplicate {
                    Error::InProgress { id: id.clone() }
                } else {
                    Error::StoreBusy
                });
            }
        }
    }

    async fn claim(&self, claim: &Claim<'_>) -> Result<Claimed<Self::Transaction>, Error> {
        let (database, row) = (&self.0, self.0.row(claim.id));
        let mut check = true;
        let early = database.reading(&database.tables(), claim.id).extras.horizon;
        loop {
            let freed = database.freed.notified();
            if database.has(Flaw::LooksOnlyBeforeEachTry) {
                check = database.reading(&database.tables(), claim.id).record.is_some();
                yield_now().await;
            }
            {
                let mut tables = database.tables();
                let mut reading = database.reading(&tables, claim.id);
                if check && reading.record.is_some() {
                    return Ok(Claimed::Found(reading));
                }
                if tables.claimed.insert(row.clone()) || database.has(Flaw::CheckThenInsert) {
                    let transaction = Transaction::begin(database, &mut tables, row);
                    if database.has(Flaw::HorizonReadBeforeClaim) {
                        reading.extras.horizon = early;
                    }
                    reading.record = None;
                    return Ok(Claimed::Won(transaction.limited(claim.deadlines.hold), reading));
                }
            }
            let mut deadline = claim.deadlines.duplicate;
            if database.has(Flaw::WaitsInWholeSeconds) {
                deadline = deadline.max(Instant::now() + Duration::from_secs(1));
            }
            // This flaw waits until the deadline, however late. A short one keeps its test quick.
            if database.has(Flaw::HoldLimitIgnored) {
                deadline = deadline.min(Instant::now() + Duration::from_secs(2));
            }
            if database.has(Flaw::NeverWaits) || timeout_at(deadline, freed).await.is_err() {
                return Err(Error::InProgress { id: claim.id.clone() });
            }
            check = !database.has(Flaw::NoCheckAfterWaiting);
        }
    }

    async fn commit(&self, mut tx: Self::Transaction, receipt: Receipt) -> Result<(), Error> {
        let database = &self.0;
        let bytes: usize = receipt.result.iter().chain(&receipt.payload).map(Vec::len).sum();
        if bytes >= 16 << 20 && database.has(Flaw::PacketLimit) {
            return Err(Error::CommitRejected { retryable: false, source: "too large".into() });
        }
        if database.has(Flaw::ReceiptAfterOrder) {
            database.tables().apply(take(&mut tx.writes));
        }
        if database.has(Flaw::FollowUpsBeforeReceipt) {
            database.enqueue(&mut database.tables(), &receipt.id, &tx.follow_ups);
        }
        let stale_wait = database.has(Flaw::LineReadBeforeCommit)
            && database.tables().outbox.iter().any(|row| !row.follow_up.state.is_settled());
        // This await stands for the commit's trip to a server, and the next for the reply's trip back.
        yield_now().await;
        if let Err(error) = tx.check() {
            return if database.has(Flaw::RejectedCommitHidden) { Ok(()) } else { Err(error) };
        }
        {
            let mut tables = database.tables();
            let record = database.record(&tables, &receipt);
            if let Some(update) = tx.job.take() {
                database.store_job(&mut tables, &receipt, update);
            }
            tables.records.insert(database.row(&receipt.id), record);
            database.start_jobs(&mut tables, &receipt);
            if let Some(action) =
                receipt.action.as_ref().filter(|_| !database.has(Flaw::ReceiptOmitsAction))
            {
                tables.add_action(action, Some(1));
            }
            tables.apply(take(&mut tx.writes));
            if !database.has(Flaw::FollowUpsBeforeReceipt) {
                database.enqueue(&mut tables, &receipt.id, &take(&mut tx.follow_ups));
            }
            if let Some(new) = tables.outbox.last_mut().filter(|_| stale_wait) {
                new.follow_up.due_at = None;
            }
        }
        tx.verdict().await
    }

    async fn rollback(&self, mut tx: Self::Transaction) -> Result<(), Error> {
        tx.writes.clear();
        if self.0.has(Flaw::RollbackKeepsClaim) {
            tx.claimed.lock().unwrap().take();
        }
        if tx.escaped || tx.aborted && self.0.has(Flaw::AbortBlamedOnHandler) {
            return Err(Error::TransactionEnded);
        }
        if tx.aborted { Err(aborted()) } else { Ok(()) }
    }

    fn is_fenced(tx: &Self::Transaction) -> bool {
        tx.database.endings != Endings::Autocommitting
    }

    async fn read(&self, id: &RequestId, _: Purpose, _: Instant) -> Result<Reading, Error> {
        let (tables, row) = (self.0.tables(), self.0.row(id));
        if self.0.has(Flaw::ReadNeedsTheLock) && tables.claimed.contains(&row) {
            return Err(Error::StoreBusy);
        }
        let mut reading = self.0.reading(&tables, id);
        reading.extras.horizon.take_if(|_| self.0.has(Flaw::ReadOmitsHorizon));
        let follow_ups = tables.outbox.iter().filter(|row| row.follow_up.request == *id);
        reading.extras.follow_ups = follow_ups.map(|row| row.shown(tables.now())).collect();
        Ok(reading)
    }
}

#[async_trait]
impl Savepoints for Box<Transaction> {
    async fn save(&mut self) -> Result<(), Error> {
        self.savepoints.push(self.writes.len());
        Ok(())
    }

    async fn release(&mut self) -> Result<(), Error> {
        self.savepoints.pop();
        Ok(())
    }

    async fn undo(&mut self) -> Result<(), Error> {
        if self.aborted {
            return Err(aborted());
        }
        let start = self.savepoints.pop().unwrap();
        if !self.database.has(Flaw::SavepointNotUndone) {
            self.writes.truncate(start);
        }
        Ok(())
    }
}

fn aborted() -> Error {
    Error::Store { retryable: true, source: "the database has ended the transaction".into() }
}
