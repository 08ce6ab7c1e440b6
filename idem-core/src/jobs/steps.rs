//! A job's steps, matched by position and name with those of its earlier runs.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;
use tokio::time::Instant;

use super::draft::{Locked, Next};
use super::ending::Phase;
use super::error::Kind;
use super::run::{Run, report};
use super::{JobError, cancel, decode};
use crate::encoding;
use crate::ledger::drive::Stopped;
use crate::ledger::hold::{Stake, Tries};
use crate::ledger::{Ledger, Tx, lock};
use crate::model::journal::{Doubt, Step};
use crate::model::{Content, Error, RequestId, State, check_argument, flaw, timestamp};
use crate::store::{Detail, JobStore, async_trait};

/// Steps are limited because each run reads the checkpoints of them all.
const MOST_STEPS: usize = 1000;

/// What a job runs its steps through, one at a time. Each needs a name of its own within the job.
/// If a resumed job asks for another step in place of one that has happened, or may have, it is held.
///
/// # Example: import rows, and resume after the last one that committed
///
/// ```
/// use idem::{Job, JobError, RequestId, Scope, Steps, sqlite::SqliteStore};
///
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
/// # let tx = store.transaction().await?;
/// # tx.execute_batch("CREATE TABLE orders (sku TEXT UNIQUE)")?;
/// # tx.commit().await?;
/// # let ledger = idem::Ledger::new(store);
/// async fn import(mut steps: Steps<SqliteStore>, skus: Vec<String>) -> Result<usize, JobError> {
///     let mut rows = 0;
///     for (index, sku) in skus.iter().enumerate() {
///         rows += steps.local(&format!("row-{index}"), async |tx| {
///             Ok(tx.execute("INSERT INTO orders (sku) VALUES (?1)", [sku])?)
///         }).await?;
///     }
///     Ok(rows)
/// }
///
/// let id = RequestId::new(Scope::account("A7"), "import", "K1")?;
/// let skus = vec!["FILTER-5".to_owned(), "PUMP-2".to_owned()];
/// assert_eq!(ledger.run_job(&Job::new("import", import), &id, &skus).await?.value, 2);
/// # Ok(()) }
/// ```
pub struct Steps<S> {
    pub(super) run: Arc<Run<S>>,
    names: HashSet<String>,
    shutdown: Option<watch::Receiver<bool>>,
}

pub(super) enum Begun<T> {
    Done(T),
    /// The step as it stands, and its position.
    ToDo(Step, usize),
}

impl<S: JobStore> Steps<S> {
    pub(super) fn new(run: Arc<Run<S>>, shutdown: Option<watch::Receiver<bool>>) -> Self {
        Self { run, names: HashSet::new(), shutdown }
    }

    /// The request that this job carries out.
    pub fn id(&self) -> &RequestId {
        &self.run.id
    }

    /// How long ago the job was accepted, by the database's clock. Use it for a deadline.
    ///
    /// Before a step that has finished, it gives what it gave when that step ran, so a resumed job
    /// takes the same way as before. It does not change until the next step, however often it is asked.
    ///
    /// A job may end, or take another step, in place of a step that only ever said
    /// [`not_yet`](JobError::not_yet) or [`not_sent`](JobError::not_sent). If that step's call is in
    /// doubt, the job is held instead.
    pub fn age(&self) -> Duration {
        let mut live = lock(&self.run.live);
        let now = live.age();
        Duration::from_millis(match self.run.earlier.steps.get(live.progress.position) {
            Some(step) if step.result.is_some() => step.age,
            _ => *live.progress.age_given.get_or_insert(now),
        })
    }

    /// Runs `handler` in a transaction, and commits its writes and follow-ups with its result as
    /// the checkpoint, if this run still owns the job. So the writes happen once.
    ///
    /// # Errors
    /// The handler's error or the ledger's. Either one stops the job.
    pub async fn local<T: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        handler: impl AsyncFnOnce(&mut Tx<S>) -> Result<T, JobError>,
    ) -> Result<T, JobError> {
        let result = match self.begin(name, false) {
            Ok(Begun::ToDo(step, position)) => run_local(&self.run, step, position, handler).await,
            Ok(Begun::Done(value)) => Ok(value),
            Err(error) => Err(error),
        };
        self.end(result)
    }

    pub(super) fn begin<T: DeserializeOwned>(
        &mut self,
        name: &str,
        remote: bool,
    ) -> Result<Begun<T>, JobError> {
        let mut live = lock(&self.run.live);
        let now = live.age();
        let progress = &mut live.progress;
        // `end` replaces this error. If it is still here later, the step's future was dropped.
        let dropped = format!("step {name:?} was dropped half way").into();
        if let Some(error) = progress.step_error.replace(dropped) {
            return Err(error);
        }
        let (position, age) = (progress.position, progress.age_given.take().unwrap_or(now));
        progress.position += 1;
        progress.step = flaw(name).is_none().then(|| name.into());
        check_argument("step's name", name).map_err(JobError::ledger)?;
        if !self.names.insert(name.into()) {
            return Err(JobError::hold(format!("two steps are named {name:?}")));
        }
        if position >= MOST_STEPS {
            return Err(JobError::hold(format!("a job may have {MOST_STEPS} steps at most")));
        }
        let step = match self.run.earlier.steps.get(position) {
            Some(step) if step.name == name && step.key.is_some() == remote => step.clone(),
            Some(step) if step.stands() => {
                let kind = |remote| if remote { "remote" } else { "local" };
                let (now, before) = (kind(remote), kind(step.key.is_some()));
                return Err(JobError::new(
                    Kind::Changed,
                    format!(
                        "the code has {now} step {name:?} where an earlier run had {before} step {:?}",
                        step.name
                    ),
                ));
            }
            _ => Step { name: name.into(), ..Step::default() },
        };
        match &step.result {
            Some(json) => {
                let value = decode(&format!("the result of step {name:?}"), json);
                if step.resolved && value.is_err() {
                    progress.phase = Phase::Misresolved;
                }
                value.map(Begun::Done)
            }
            None if self.shutdown.as_ref().is_some_and(|shutdown| *shutdown.borrow()) => {
                Err(JobError::new(Kind::Yield, "its worker shut down"))
            }
            None => Ok(Begun::ToDo(Step { age, ..step }, position)),
        }
    }

    pub(super) fn end<T>(&mut self, result: Result<T, JobError>) -> Result<T, JobError> {
        let mut live = lock(&self.run.live);
        live.progress.step_error = result.as_ref().err().cloned();
        live.stepped_at = Instant::now();
        result
    }
}

async fn run_local<S: JobStore, T: Serialize + DeserializeOwned>(
    run: &Run<S>,
    step: Step,
    position: usize,
    handler: impl AsyncFnOnce(&mut Tx<S>) -> Result<T, JobError>,
) -> Result<T, JobError> {
    if step.doubt.is_some() {
        return Err(JobError::hold(escaped(&step.name)));
    }
    let _turn = run.turn.lock().await;
    let (ledger, operation) = (&run.ledger, run.id.operation());
    let Locked { mut open, mut draft, .. } =
        run.lock(Detail::Journal, ledger.may_share(operation)).await?;
    cancel::check(&draft.journal)?;
    open.lend(LocalStep { id: run.id.clone(), name: step.name.clone(), position, age: step.age });
    let handler =
        async move |tx: &mut Tx<S>| ledger.judged(operation, async { handler(tx).await }).await;
    let (open, (json, value)) = match open.run(handler).await {
        Ok((open, value)) => (open, encode(run, &value)?),
        Err(Stopped::Handler(error)) => return Err(error),
        Err(Stopped::Ledger(error)) => return Err(JobError::ledger(error)),
    };
    let ended = Some(lock(&run.live).age());
    draft.journal.record(position, Step { result: Some(json), ended, ..step });
    run.commit(open, draft, Next::Running(run.limits.lease)).await.map(|()| value)
}

fn escaped(step: &str) -> String {
    format!("step {step:?} ended its transaction, so it may or may not have happened")
}

struct LocalStep {
    id: RequestId,
    name: String,
    position: usize,
    age: u64,
}

#[async_trait]
impl<S: JobStore> Stake<S> for LocalStep {
    async fn hold(&self, ledger: &Ledger<S>) -> Error {
        let mut tries = Tries::new(ledger, &self.id);
        loop {
            if let Some(error) = tries.end(self.store(ledger).await).await {
                return error;
            }
        }
    }
}

impl LocalStep {
    /// Holds the job with this step in doubt, whoever owns it now, unless a later run has finished
    /// the step.
    async fn store<S: JobStore>(&self, ledger: &Ledger<S>) -> Result<bool, Error> {
        let Self { id, name, position, age } = self;
        let locked = ledger.lock_job(id, Detail::Journal).await?;
        let Some(Locked { open, mut draft, now, .. }) =
            locked.filter(|locked| locked.draft.journal.finished_steps() == *position)
        else {
            return Ok(false);
        };
        let doubt = Some(Doubt { first: timestamp(now), last: timestamp(now), ..Doubt::default() });
        draft
            .journal
            .record(*position, Step { name: name.clone(), doubt, age: *age, ..Step::default() });
        draft.journal.note = Some(escaped(name));
        draft.journal.release();
        draft.commit(open, Next::Held).await?;
        report(id, State::Held.as_str());
        Ok(true)
    }
}

/// A checkpoint, and the value that every later run will get from it.
pub(super) fn encode<S, T: Serialize + DeserializeOwned>(
    run: &Run<S>,
    value: &T,
) -> Result<(String, T), JobError> {
    let (bytes, value) = encoding::round_trip(value, Content::Result, run.ledger.settings.size)
        .map_err(JobError::ledger)?;
    Ok((encoding::text(&bytes), value))
}
