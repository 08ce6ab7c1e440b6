//! Many requests in one transaction of the ledger's.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::drive::Stopped;
use super::handler::BatchHandler;
use super::notes::Notes;
use super::open_claim::{Commit, NewWork, OpenClaim};
use super::request::{Request, seal};
use super::settings::bounded;
use super::telemetry::Observer;
use super::{Ledger, Outcome, Tx, additions, decision, nesting};
use crate::fingerprint::Taken;
use crate::model::{Content, Error, RequestId};
use crate::store::{
    BatchStore, Claim, Claimed, ClaimedInBatch, Enqueued, Header, Purpose, Reading, Receipt, Record,
};

const MOST_REQUESTS: usize = 10_000;
/// A batch's payloads together may be this many times the size limit, and so may its answers,
/// follow-ups and jobs.
const SIZE_LIMITS: usize = 8;

/// A request of a batch that has not happened before.
pub struct Fresh<'r, P> {
    /// Its place in the batch.
    pub index: usize,
    /// Its id.
    pub id: &'r RequestId,
    /// Its payload.
    pub payload: &'r P,
    notes: Notes,
}

impl<P> Fresh<'_, P> {
    additions::set_reference!();
    additions::enqueue!();

    pub(crate) fn outbox(&self) -> &Notes {
        &self.notes
    }
}

/// The requests of a batch that have one id, with their places.
struct Member<'r, P> {
    index: usize,
    request: Request<'r, P>,
    repeats: Vec<(usize, Request<'r, P>)>,
}

/// How many bytes a batch has used of its limit.
struct Room {
    used: usize,
    limit: usize,
}

impl Room {
    fn of<S>(ledger: &Ledger<S>) -> Self {
        Self { used: 0, limit: ledger.settings.size.saturating_mul(SIZE_LIMITS) }
    }

    fn take(&mut self, bytes: usize) -> Result<(), Error> {
        self.used = self.used.saturating_add(bytes);
        let too_large = Error::TooLarge { what: Content::Batch, limit: self.limit };
        if self.used > self.limit { Err(too_large) } else { Ok(()) }
    }
}

/// Each request's answer, once it has one.
struct Answers<T> {
    each: Vec<Option<Result<Outcome<T>, Error>>>,
    room: Room,
}

impl<T: DeserializeOwned> Answers<T> {
    /// Each replay decodes a copy of its own, so each takes room.
    fn replay<P: Serialize>(
        &mut self,
        requests: Vec<(usize, Request<'_, P>)>,
        reading: &Reading,
    ) -> Result<(), Error> {
        for (index, request) in requests {
            self.room.take(request.judge(reading).map_or(0, <[u8]>::len))?;
            self.each[index] = Some(request.replay(reading));
        }
        Ok(())
    }
}

impl<'r, P> Member<'r, P> {
    fn all(mut self) -> Vec<(usize, Request<'r, P>)> {
        self.repeats.push((self.index, self.request));
        self.repeats
    }
}

impl<S: BatchStore> Commit<S> for Vec<(Receipt, Vec<Enqueued>)> {
    async fn commit(self, store: &S, tx: Tx<S>) -> Result<NewWork, Error> {
        let work = NewWork {
            topics: super::relays::topics_of(
                self.iter().flat_map(|(_, new)| new).map(|new| &new.topic),
            ),
            jobs: self.iter().any(|(receipt, _)| !receipt.jobs.is_empty()),
        };
        store.commit_all(tx.transaction, self).await.map(|()| work)
    }
}

impl<S: BatchStore> Ledger<S> {
    /// Runs up to 10,000 requests, from any accounts, in one transaction, and answers each in the
    /// order given.
    ///
    /// `handler` gets the requests that have not happened before, in that order, and returns one
    /// result for each. It is not called if there are none. A request that is refused, as for a
    /// mismatch, fails only itself. A repeat inside the batch is a replay or a mismatch.
    ///
    /// The keys replay through `execute` and `execute_in` too. Batches that overlap, or that race with
    /// `execute`, wait for each other and do not deadlock on the ledger's rows. A batch waits for at
    /// least 5 seconds. If another attempt keeps a key for that whole wait, the call is
    /// [`Error::StoreBusy`].
    ///
    /// If the handler fails, panics or passes the hold limit, the whole call fails. If it commits or
    /// rolls back, the call fails as `execute` does, for every fresh key.
    ///
    /// The transaction is on the store's driver, so beside diesel-async or sqlx 0.8 you write the
    /// handler for tokio-postgres. On sqlx 0.9 it derefs to a connection. For a function that takes a
    /// `Transaction`, `begin()` a nested one and commit that.
    ///
    /// # Errors
    /// The handler's error, the wrong number of results, a result that cannot be stored, a batch
    /// that is too long, or the database's failure. [`Error::TooLarge`] if the payloads together are
    /// over eight times the size limit, or the answers, follow-ups and jobs are, replays included: split
    /// the batch. After any but [`Error::CommitUnknown`] nothing was stored.
    ///
    /// # Example: consume a queue that redelivers
    ///
    /// ```
    /// use idem::{Error, RequestId, Scope};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let tx = store.transaction().await?;
    /// # tx.execute_batch("CREATE TABLE deposits (cents INTEGER)")?;
    /// # tx.commit().await?;
    /// # let ledger = idem::Ledger::new(store);
    /// let mut events = Vec::new();
    /// for (key, cents) in [("E1", 500), ("E2", 70), ("E1", 500), ("E2", 99)] {
    ///     events.push((RequestId::new(Scope::account("A7"), "deposit", key)?, cents));
    /// }
    ///
    /// let answers = ledger.execute_batch(&events, async |tx, fresh| {
    ///     let mut insert = tx.prepare("INSERT INTO deposits (cents) VALUES (?1)")?;
    ///     let rows = fresh.iter().map(|event| insert.insert([event.payload]));
    ///     anyhow::Ok(rows.collect::<Result<Vec<i64>, _>>()?)
    /// }).await?;
    ///
    /// assert!(matches!(&answers[0], Ok(first) if first.value == 1 && !first.replayed));
    /// assert!(matches!(&answers[1], Ok(second) if second.value == 2 && !second.replayed));
    /// assert!(matches!(&answers[2], Ok(again) if again.value == 1 && again.replayed));
    /// assert!(matches!(&answers[3], Err(Error::PayloadMismatch { .. })));
    /// # Ok(()) }
    /// ```
    pub fn execute_batch<P, T, E, F>(
        &self,
        requests: &[(RequestId, P)],
        handler: F,
    ) -> impl Future<Output = Result<Vec<Result<Outcome<T>, Error>>, E>> + Send
    where
        P: Serialize + Sync,
        T: Serialize + DeserializeOwned + Send,
        E: From<Error> + Send,
        F: AsyncFnOnce(&mut S::Transaction, &[Fresh<'_, P>]) -> Result<Vec<T>, E> + Send,
        F: for<'a, 'b, 'r> BatchHandler<
                &'a mut S::Transaction,
                &'b [Fresh<'r, P>],
                Result<Vec<T>, E>,
                Future: Send,
            >,
    {
        // The handler is called as a `FnOnce`, since the bounds say `Send` only of that call's
        // future.
        let handler = async move |tx: &mut Tx<S>, fresh: &[Fresh<'_, P>]| {
            handler(&mut tx.transaction, fresh).await
        };
        self.observe_batch(requests, handler)
    }

    async fn observe_batch<P: Serialize, T: Serialize + DeserializeOwned, E: From<Error>>(
        &self,
        requests: &[(RequestId, P)],
        handler: impl AsyncFnOnce(&mut Tx<S>, &[Fresh<'_, P>]) -> Result<Vec<T>, E>,
    ) -> Result<Vec<Result<Outcome<T>, Error>>, E> {
        if requests.len() > MOST_REQUESTS {
            let reason = "it has more than 10,000 requests";
            return Err(Error::InvalidArgument { what: "batch", reason }.into());
        }
        let mut observers = Vec::from_iter(requests.iter().map(|(id, _)| Observer::start(id)));
        let each = Vec::from_iter(requests.iter().map(|_| None));
        let mut answers = Answers { each, room: Room::of(self) };
        if let Err(stopped) = self.batch(requests, handler, &mut answers, &mut observers).await {
            observers.into_iter().for_each(|observer| observer.stop(&stopped));
            return Err(stopped.into_error());
        }
        let answers = answers.each.into_iter().zip(requests).zip(observers);
        let reported = answers.map(|((answer, (id, _)), observer)| {
            let answer = answer.unwrap_or_else(|| Err(Error::InProgress { id: id.clone() }));
            observer.report("created", answer)
        });
        Ok(reported.collect())
    }

    async fn batch<P: Serialize, T: Serialize + DeserializeOwned, E>(
        &self,
        requests: &[(RequestId, P)],
        handler: impl AsyncFnOnce(&mut Tx<S>, &[Fresh<'_, P>]) -> Result<Vec<T>, E>,
        answers: &mut Answers<T>,
        observers: &mut [Observer],
    ) -> Result<(), Stopped<E>> {
        let members = self.members(requests, answers)?;
        if members.is_empty() {
            return Ok(());
        }
        if let Err(nested) = nesting::check_write(self, None) {
            return Ok(self.only_replay(members, answers, nested).await?);
        }
        let ids = Vec::from_iter(members.iter().map(|member| member.request.id));
        let (transaction, claimed) = self.claim_all(&ids).await?;

        let mut won = Vec::new();
        for (member, claimed) in members.into_iter().zip(claimed) {
            match claimed {
                Ok(Claimed::Won((), reading))
                    if decision::check_horizon(member.request.id, &reading).is_ok() =>
                {
                    won.push(member);
                }
                Ok(Claimed::Won((), reading) | Claimed::Found(reading)) => {
                    answers.replay(member.all(), &reading)?;
                }
                Err(Error::InvalidId { part, reason }) => {
                    for (index, _) in member.all() {
                        answers.each[index] = Some(Err(Error::InvalidId { part, reason }));
                    }
                }
                Err(error) => answers.each[member.index] = Some(Err(error)),
            }
        }
        let ids = Vec::from_iter(won.iter().map(|member| member.request.id.clone()));
        let mut open = OpenClaim::new(self, ids, transaction);
        if won.is_empty() {
            return Ok(open.commit(Vec::new()).await?);
        }

        open.lend(Vec::from_iter(won.iter().map(|member| member.request.held())));
        won.sort_unstable_by_key(|member| member.index);
        let fresh = Vec::from_iter(won.iter().map(|&Member { index, ref request, .. }| {
            observers[index].claimed();
            let notes = Notes::new(self, request.id);
            Fresh { index, id: request.id, payload: request.payload.payload, notes }
        }));
        let (open, results) = open.run(async |tx| handler(tx, &fresh).await).await?;
        match self.receipts(won, &fresh, results, answers) {
            Ok(receipts) => Ok(open.commit(receipts).await?),
            Err(error) => Err(open.give_up(error).await.into()),
        }
    }

    /// One member for each id, sorted by id. A payload that is refused has its answer at once.
    fn members<'r, P: Serialize, T>(
        &'r self,
        requests: &'r [(RequestId, P)],
        answers: &mut Answers<T>,
    ) -> Result<Vec<Member<'r, P>>, Error> {
        let (mut members, mut room) = (BTreeMap::<_, Member<'r, P>>::new(), Room::of(self));
        for (index, (id, payload)) in requests.iter().enumerate() {
            match Request::new(self, id, payload, Taken::AsValue) {
                Err(error) => answers.each[index] = Some(Err(error)),
                Ok(request) => {
                    room.take(request.payload.length)?;
                    match members.get_mut(id) {
                        Some(first) => first.repeats.push((index, request)),
                        None => _ = members.insert(id, Member { index, request, repeats: vec![] }),
                    }
                }
            }
        }
        Ok(members.into_values().collect())
    }

    /// For a batch that is called inside a handler, and so may not write. It fails with `otherwise`
    /// unless every request has a record.
    async fn only_replay<P: Serialize, T: DeserializeOwned>(
        &self,
        members: Vec<Member<'_, P>>,
        answers: &mut Answers<T>,
        otherwise: Error,
    ) -> Result<(), Error> {
        for member in members {
            let id = member.request.id;
            let reading = self.read(id, Purpose::Answer, self.settings.patience()).await?;
            if reading.record.is_none() {
                return Err(otherwise);
            }
            answers.replay(member.all(), &reading)?;
        }
        Ok(())
    }

    async fn claim_all(
        &self,
        ids: &[&RequestId],
    ) -> Result<(S::Transaction, Vec<ClaimedInBatch>), Error> {
        let mut deadlines = self.settings.deadlines(Instant::now() + self.settings.wait);
        deadlines.store = self.settings.patience();
        let room = Room::of(self).limit;
        let claims = Vec::from_iter(ids.iter().map(|id| Claim {
            room,
            ..Claim::new(id, self.settings.window(id.operation()), deadlines)
        }));
        loop {
            let (transaction, claimed) =
                bounded(deadlines.store, self.store().claim_all(&claims)).await?;
            let won = ids.iter().zip(&claimed).filter(|(_, it)| matches!(it, Ok(Claimed::Won(..))));
            let Some(rival) = self.exposed().rival(won.map(|(id, _)| *id)) else {
                return Ok((transaction, claimed));
            };
            drop(transaction);
            rival.outlast(deadlines.store).await.map_err(|_| Error::StoreBusy)?;
        }
    }

    /// Makes the receipts, and fills in the answers to give if those commit.
    fn receipts<P: Serialize, T: Serialize + DeserializeOwned>(
        &self,
        won: Vec<Member<'_, P>>,
        fresh: &[Fresh<'_, P>],
        results: Vec<T>,
        answers: &mut Answers<T>,
    ) -> Result<Vec<(Receipt, Vec<Enqueued>)>, Error> {
        if results.len() != won.len() {
            let reason = "the handler did not return one result for each fresh request";
            return Err(Error::Unstorable { what: Content::Batch, reason });
        }
        let mut receipts = Vec::with_capacity(won.len());
        for ((mut member, fresh), result) in won.into_iter().zip(fresh).zip(results) {
            let mut receipt = member.request.unsealed();
            answers.each[member.index] = Some(Ok(seal(&mut receipt, &result, &self.settings)?));
            let follow_ups = fresh.notes.take(&mut receipt);
            let jobs = receipt.jobs.iter().map(|job| &job.journal);
            let stored = follow_ups.iter().map(|new| &new.body).chain(jobs).chain(&receipt.result);
            answers.room.take(stored.map(Vec::len).sum())?;
            if !member.repeats.is_empty() {
                let (now, Receipt { state, fingerprint, result, .. }) =
                    (SystemTime::now(), receipt.clone());
                let header = Header::new(state, None, now, None);
                let record = Record::new(header, fingerprint, result, None);
                answers.replay(member.repeats, &Reading::new(Some(record), now))?;
            }
            receipts.push((receipt, follow_ups));
        }
        Ok(receipts)
    }
}
