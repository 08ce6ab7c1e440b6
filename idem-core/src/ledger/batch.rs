//! Many requests in one transaction of the ledger's.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::handler::BatchHandler;
use super::notes::Notes;
use super::open_claim::{OpenClaim, Stopped};
use super::settings::bounded;
use super::telemetry::Observer;
use super::{Ledger, Outcome, Tx, decision, escape, nesting};
use crate::encoding;
use crate::fingerprint::{Hashed, Taken};
use crate::model::{Content, Error, RequestId, Schedule};
use crate::store::{BatchStore, Claim, Claimed, Enqueued, Header, Reading, Receipt, Record};

const MOST_REQUESTS: usize = 10_000;
/// A batch's payloads together may be this many times the size limit, and so may what it stores.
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
    /// As [`Tx::set_reference`], for this request.
    ///
    /// # Errors
    /// As that.
    pub fn set_reference(&self, reference: impl Into<String>) -> Result<(), Error> {
        self.notes.set_reference(reference.into())
    }

    /// As [`Tx::enqueue`], for this request.
    ///
    /// # Errors
    /// As that.
    pub fn enqueue(&self, topic: &str, body: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.enqueue_with(topic, body, Schedule::now())
    }

    /// As [`Tx::enqueue_with`], for this request.
    ///
    /// # Errors
    /// As that.
    pub fn enqueue_with(
        &self,
        topic: &str,
        body: &(impl Serialize + ?Sized),
        schedule: Schedule,
    ) -> Result<(), Error> {
        self.notes.enqueue(topic, body, schedule)
    }
}

/// A request of the batch whose payload has a fingerprint.
struct Member<'r, P> {
    index: usize,
    id: &'r RequestId,
    payload: Hashed<'r, P>,
    kept: Option<Vec<u8>>,
    /// The later requests with the same id.
    repeats: Vec<(usize, Hashed<'r, P>)>,
}

/// Each request's answer, once it has one.
type Answers<T> = Vec<Option<Result<Outcome<T>, Error>>>;

impl<S: BatchStore> Ledger<S> {
    /// Runs up to 10,000 requests, from any accounts, in one transaction, and answers each in the
    /// order given.
    ///
    /// `handler` gets the requests that have not happened before, in that order, and returns one
    /// result for each. It is not called if there are none. A request that is refused, as for a
    /// mismatch, fails only itself. A repeat inside the batch is a replay or a mismatch.
    ///
    /// # Errors
    /// The handler's error, the wrong number of results, a result that cannot be stored, a batch
    /// that is too long or over eight times the size limit, or the database's failure. After any but
    /// [`Error::CommitUnknown`] nothing was stored.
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
        // Called as a `FnOnce`, whose future is the one that is known to be `Send`.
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
        let mut answers = Vec::from_iter(requests.iter().map(|_| None));
        if let Err(stopped) = self.batch(requests, handler, &mut answers, &mut observers).await {
            observers.into_iter().for_each(|observer| observer.end(stopped.outcome()));
            return Err(stopped.into_error());
        }
        let answers = answers.into_iter().zip(requests).zip(observers);
        let reported = answers.map(|((answer, (id, _)), observer)| {
            let answer = answer.unwrap_or_else(|| Err(Error::InProgress { id: id.clone() }));
            let replayed = answer.as_ref().is_ok_and(|outcome| outcome.replayed);
            observer.end_with(if replayed { "replayed" } else { "created" }, answer)
        });
        Ok(reported.collect())
    }

    async fn batch<'r, P: Serialize, T: Serialize + DeserializeOwned, E>(
        &self,
        requests: &'r [(RequestId, P)],
        handler: impl AsyncFnOnce(&mut Tx<S>, &[Fresh<'_, P>]) -> Result<Vec<T>, E>,
        answers: &mut Answers<T>,
        observers: &mut [Observer],
    ) -> Result<(), Stopped<E>> {
        let members = self.members(requests, answers)?;
        let Some(first) = members.first().map(|member| member.id) else { return Ok(()) };
        let mut deadlines = self.settings.deadlines(Instant::now() + self.settings.wait);
        deadlines.store = self.settings.patience();
        let claim = |member: &Member<'r, P>| {
            Claim::new(member.id, self.settings.window(member.id.operation()), deadlines)
        };
        let claims = Vec::from_iter(members.iter().map(claim));
        let (transaction, claimed) =
            bounded(deadlines.store, self.store().claim_all(&claims)).await?;
        let mut open = OpenClaim::new(self, first, transaction, None);

        let mut won = Vec::new();
        for (member, claimed) in members.into_iter().zip(claimed) {
            match claimed {
                Ok(Claimed::Found(reading)) => {
                    answers[member.index] =
                        Some(decision::replayed(member.id, &member.payload, &reading));
                    member.answer_repeats(&reading, answers);
                }
                Ok(Claimed::Won((), reading))
                    if decision::is_forgotten(member.id, reading.extras.horizon) =>
                {
                    for index in
                        member.repeats.iter().map(|(index, _)| *index).chain([member.index])
                    {
                        answers[index] = Some(Err(decision::expired(member.id, None)));
                    }
                }
                Ok(Claimed::Won(..)) => won.push(member),
                Err(error) => answers[member.index] = Some(Err(error)),
            }
        }

        let mut receipts = Vec::new();
        if !won.is_empty() {
            open.ids = Arc::from_iter(won.iter().map(|member| member.id.clone()));
            let keys = Vec::from_iter(
                won.iter().map(|member| (member.id.clone(), member.payload.fingerprint)),
            );
            open.on_escape(async |ledger: Self, _| {
                // At once, since each may keep trying for as long as the hold limit.
                let hold =
                    |(id, fingerprint)| escape::hold_request(ledger.clone(), id, fingerprint);
                join_all(keys.into_iter().map(hold)).await;
            });
            won.sort_unstable_by_key(|member| member.index);
            let fresh =
                Vec::from_iter(won.iter().map(|&Member { index, id, ref payload, .. }| {
                    observers[index].claimed();
                    Fresh {
                        index,
                        id,
                        payload: payload.payload,
                        notes: Notes::new(self.settings.size),
                    }
                }));
            let handling = async |tx: &mut Tx<S>| handler(tx, &fresh).await;
            let results;
            (open, results) = open.run(handling).await?;
            receipts = match self.receipts(won, &fresh, results, answers) {
                Ok(receipts) => receipts,
                Err(error) => return Err(open.give_up(error).await.into()),
            };
        }
        let enqueued = receipts.iter().any(|(_, follow_ups)| !follow_ups.is_empty());
        let commit = async move |ledger: Self, tx: Tx<S>| {
            ledger.store().commit_all(tx.transaction, receipts).await.map(|()| enqueued)
        };
        Ok(open.commit_with(commit).await?)
    }

    /// One member for each id, sorted by id. A payload that is refused has its answer at once.
    fn members<'r, P: Serialize, T>(
        &self,
        requests: &'r [(RequestId, P)],
        answers: &mut Answers<T>,
    ) -> Result<Vec<Member<'r, P>>, Error> {
        let (mut members, mut bytes) = (BTreeMap::<_, Member<'r, P>>::new(), 0);
        for (index, (id, payload)) in requests.iter().enumerate() {
            if nesting::would_wait_for_itself(self.address(), id, S::SINGLE_WRITER) {
                return Err(Error::Nested { id: id.clone() });
            }
            match self.fingerprint(id, payload, Taken::AsValue) {
                Err(error) => answers[index] = Some(Err(error)),
                Ok((payload, kept)) => {
                    self.count_bytes(&mut bytes, payload.length)?;
                    match members.get_mut(id) {
                        Some(first) => first.repeats.push((index, payload)),
                        None => {
                            drop(members.insert(
                                id,
                                Member { index, id, payload, kept, repeats: Vec::new() },
                            ))
                        }
                    }
                }
            }
        }
        Ok(members.into_values().collect())
    }

    /// Also gives the answers that hold if these commit.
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
        let (mut receipts, mut stored) = (Vec::with_capacity(won.len()), 0);
        for ((mut member, fresh), result) in won.into_iter().zip(fresh).zip(results) {
            let (bytes, value) =
                encoding::round_trip(&result, Content::Result, self.settings.size)?;
            let added = fresh.notes.take();
            let bodies: usize = added.follow_ups.iter().map(|follow_up| follow_up.body.len()).sum();
            self.count_bytes(&mut stored, bytes.len() + bodies)?;
            let receipt =
                self.receipt(member.id, member.payload.fingerprint, member.kept.take(), bytes);
            if !member.repeats.is_empty() {
                let now = std::time::SystemTime::now();
                let header = Header::new(receipt.state, None, now, None);
                let record =
                    Record::new(header, receipt.fingerprint.clone(), receipt.result.clone(), None);
                member.answer_repeats(&Reading::new(Some(record), now), answers);
            }
            answers[member.index] = Some(Ok(Outcome { value, replayed: false }));
            receipts.push((Receipt { reference: added.reference, ..receipt }, added.follow_ups));
        }
        Ok(receipts)
    }

    fn count_bytes(&self, total: &mut usize, more: usize) -> Result<(), Error> {
        let limit = self.settings.size.saturating_mul(SIZE_LIMITS);
        *total = total.saturating_add(more);
        if *total > limit { Err(Error::TooLarge { what: Content::Batch, limit }) } else { Ok(()) }
    }
}

impl<P: Serialize> Member<'_, P> {
    fn answer_repeats<T: DeserializeOwned>(&self, reading: &Reading, answers: &mut Answers<T>) {
        for (index, payload) in &self.repeats {
            answers[*index] = Some(decision::replayed(self.id, payload, reading));
        }
    }
}
