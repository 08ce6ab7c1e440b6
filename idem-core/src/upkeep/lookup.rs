//! Finding out what became of one request, and settling one that is in doubt.

use std::time::SystemTime;

use serde::{Serialize, de::DeserializeOwned};

use crate::encoding;
use crate::ledger::{Acquired, Ledger, decision};
use crate::model::{
    Error, FollowUp, JobStatus, RequestId, Scope, State, Target, is_own_topic, shown,
};
use crate::store::{IdempotencyStore, Purpose, Reading, Receipt};

/// What the ledger knows of one request. Its `Debug` form leaves out the result and the payload.
///
/// It serialises as `idem lookup --json` prints it, contents included. So do the other values that
/// lists give. Times are RFC 3339, in UTC, and stored JSON is embedded as it is.
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct Lookup {
    /// The request.
    #[serde(flatten, serialize_with = "shown::id")]
    pub id: RequestId,
    /// Where it stands.
    pub state: State,
    /// What the handler gave to [`Tx::set_reference`](crate::Tx::set_reference).
    pub reference: Option<String>,
    /// When it was recorded. An expired key that has been forgotten has no times.
    #[serde(serialize_with = "shown::optional_time")]
    pub created_at: Option<SystemTime>,
    /// When its result expires, or expired.
    #[serde(serialize_with = "shown::optional_time")]
    pub expires_at: Option<SystemTime>,
    /// The result, as JSON, while it replays.
    #[serde(serialize_with = "shown::json")]
    pub result: Option<String>,
    /// The canonical payload, while the result replays, if the operation [keeps
    /// it](Ledger::with_payload_kept).
    #[serde(serialize_with = "shown::json")]
    pub payload: Option<String>,
    /// Its follow-ups in order, until a relay cleans them up. Completed does not mean delivered.
    pub follow_ups: Vec<FollowUp>,
    /// How far it has come, if it is a job that has not expired.
    pub job: Option<JobStatus>,
    /// When this was read, by the database's clock. Pass it to [`FollowUp::standing`].
    #[serde(skip)]
    pub read_at: SystemTime,
    #[serde(skip)]
    last_result: Option<String>,
}

impl Lookup {
    fn new(id: &RequestId, mut reading: Reading) -> Result<Self, Error> {
        reading.extras.follow_ups.retain(|found| !is_own_topic(&found.topic));
        let header = reading.record.as_ref().map(|record| &record.header);
        let state = match header {
            Some(header) => decision::state(header, reading.now),
            None if decision::is_forgotten(id, reading.extras.horizon) => State::Expired,
            None => State::NotRecorded,
        };
        let live = reading.record.as_ref().filter(|_| !state.is_tombstone());
        let (journal, stored) = (decision::journal(&reading)?, reading.extras.job.as_ref());
        let payload = live.and_then(|record| record.payload.as_deref().map(encoding::text));
        let payload = payload.or(journal.kept_payload().map(Into::into));
        let last_step = live.and(journal.steps.last()).filter(|_| state == State::Failed);
        let last_result = last_step.and_then(|step| step.result.clone());
        let job = live.zip(stored).map(|(record, job)| {
            JobStatus::of(journal, state, record.header.created_at, job.due.map(|due| due.from))
        });
        Ok(Self {
            id: id.clone(),
            state,
            reference: header.and_then(|header| header.reference.clone()),
            created_at: header.map(|header| header.created_at),
            expires_at: header.and_then(|header| header.expires_at),
            result: live.and_then(|record| record.result.as_deref().map(encoding::text)),
            payload,
            follow_ups: reading.extras.follow_ups,
            job,
            read_at: reading.now,
            last_result,
        })
    }

    /// The result of a [cancelled](Ledger::cancel_job) job's last step, if that had finished. The job
    /// never went on from it, so nobody else may have seen it.
    ///
    /// # Errors
    /// [`Error::UnreadableResult`] if it is no `T`.
    pub fn last_step_value<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let json = self.last_result.as_ref();
        json.map(|json| encoding::decode(&self.id, json.as_bytes())).transpose()
    }

    /// The result, if there is one, as the type that the handler returned.
    ///
    /// # Errors
    /// [`Error::UnreadableResult`] if it is no `T`.
    pub fn value<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        self.result.as_ref().map(|json| encoding::decode(&self.id, json.as_bytes())).transpose()
    }
}

impl<S: IdempotencyStore> Ledger<S> {
    /// What became of a request. It needs no payload, writes nothing and waits on no writer.
    ///
    /// [`State::NotRecorded`] does not mean that the request will not happen: an attempt may be on
    /// its way. To be sure of that, [`void`](Self::void) it. Unlike that and a replay, a lookup may
    /// show a commit that a synchronous standby has yet to receive.
    ///
    /// # Errors
    /// The database's failure.
    ///
    /// # Example: recover an answer that was lost
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// ledger.execute(&id, "FILTER-5", async |_| anyhow::Ok(1042)).await?;
    ///
    /// let found = ledger.lookup(&id).await?;
    /// assert_eq!(found.state, idem::State::Completed);
    /// assert_eq!(found.value()?, Some(1042));
    /// # Ok(()) }
    /// ```
    pub async fn lookup(&self, id: &RequestId) -> Result<Lookup, Error> {
        Lookup::new(id, self.read(id, Purpose::Lookup, self.settings.patience()).await?)
    }

    /// The time by the database's clock, which every stored time goes by. Pass it to
    /// [`FollowUp::standing`], or use it to say how old something is.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn now(&self) -> Result<SystemTime, Error> {
        // Every reading has the time, and every store takes the empty id.
        let id = Scope::account("").start();
        Ok(self.read(&id, Purpose::Lookup, self.settings.patience()).await?.now)
    }

    /// Makes sure that a request never happens, unless it already has, and says which it was.
    /// Against an attempt in flight, exactly one of the two wins. It undoes nothing.
    ///
    /// # Errors
    /// [`Error::InProgress`] if an attempt outlasts the wait, or the database's failure. Calling it
    /// again is safe.
    ///
    /// # Example: give up on a request that may still arrive
    ///
    /// ```
    /// use idem::{Error, State};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// assert_eq!(ledger.void(&id).await?.state, State::Voided);
    ///
    /// let late = ledger.execute(&id, "FILTER-5", async |_| Ok(1042)).await;
    /// assert!(matches!(late, Err(Error::Voided { .. })));
    /// # Ok(()) }
    /// ```
    pub async fn void(&self, id: &RequestId) -> Result<Lookup, Error> {
        let action = self.action("void", Target::request(id))?;
        let receipt = Receipt { action, ..Receipt::new(id, State::Voided) };
        match self.acquire(id, None, false).await {
            Ok(Acquired::Won(open)) => open.commit(receipt).await?,
            Ok(Acquired::Lost(_)) | Err(Error::Expired { .. }) => {}
            Err(error) => return Err(error),
        }
        Lookup::new(id, self.read(id, Purpose::Answer, self.settings.patience()).await?)
    }
}
