//! A step that calls another system, and what to do when it is not known to have happened.

use std::sync::atomic::{AtomicI64, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, poll_fn};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout_at};

use super::draft::Next;
use super::ending::Phase;
use super::error::Kind;
use super::run::Run;
use super::steps::{Begun, encode};
use super::{JobError, Steps, cancel};
use crate::background::note;
use crate::ledger::lock;
use crate::model::journal::{Doubt, Step};
use crate::model::{milliseconds, new_key, timestamp};
use crate::store::{Detail, JobStore, Purpose};

/// What a remote step's function, or its probe, is given.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Call {
    /// The idempotency key for the provider: a UUIDv7, the same on every call of this step.
    pub key: String,
    /// Whether an earlier call may have had its effect.
    pub in_doubt: bool,
}

type Function<'a, T> = Box<dyn FnOnce(Call) -> BoxFuture<'a, Result<T, JobError>> + Send + 'a>;

/// A remote step, which runs when it is awaited.
///
/// After a crash or an error the call is *in doubt*. It is then made again if it is
/// [repeatable](Self::repeatable_for), or else settled by its [probe](Self::probe), or else the job
/// is held.
///
/// # Example: call a provider that remembers keys for a day
///
/// ```
/// use std::time::Duration;
/// use idem::{JobError, Steps, sqlite::SqliteStore};
///
/// # async fn charge(_key: &str, _cents: u32) -> anyhow::Result<String> { unimplemented!() }
/// # async fn find_charge(_key: &str) -> anyhow::Result<Option<String>> { unimplemented!() }
/// async fn pay(mut steps: Steps<SqliteStore>, cents: u32) -> Result<String, JobError> {
///     steps
///         .remote("charge", async |call| Ok(charge(&call.key, cents).await?))
///         .repeatable_for(Duration::from_secs(24 * 60 * 60))
///         .probe(async |call| Ok(find_charge(&call.key).await?))
///         .await
/// }
/// ```
#[must_use = "a step does nothing until it is awaited"]
pub struct Remote<'a, S, T> {
    steps: &'a mut Steps<S>,
    name: &'a str,
    provider: Provider<'a, T>,
}

struct Provider<'a, T> {
    send: Function<'a, T>,
    window: Option<Duration>,
    probe: Option<Function<'a, Option<T>>>,
    absent_after: Option<Duration>,
    route: Option<String>,
}

impl<S: JobStore> Steps<S> {
    /// A step outside any transaction. Its key, and the fact that it may have been sent, are
    /// committed before `send` is called; its result is committed after.
    pub fn remote<'a, T, F>(
        &'a mut self,
        name: &'a str,
        send: impl FnOnce(Call) -> F + Send + 'a,
    ) -> Remote<'a, S, T>
    where
        F: Future<Output = Result<T, JobError>> + Send + 'a,
    {
        let provider = Provider {
            send: Box::new(|call| send(call).boxed()),
            window: None,
            probe: None,
            absent_after: None,
            route: None,
        };
        Remote { steps: self, name, provider }
    }
}

impl<'a, S, T> Remote<'a, S, T> {
    /// Declares that the provider takes the same key as the same call for this long after the
    /// first. The last tenth of it is not used, in case a call is slow to arrive.
    ///
    /// The window is measured by the database's clock. If that steps back, up to one pause between two calls
    /// goes uncounted.
    pub fn repeatable_for(mut self, window: Duration) -> Self {
        self.provider.window = Some(window);
        self
    }

    /// Asks the provider about a call in doubt that cannot be repeated: `Some` with its result if
    /// it happened, and `None` if the provider does not know it.
    ///
    /// A provider may report a call late, so `None` does not show that it did not happen. The probe is
    /// asked again until the job's attempts run out, and the job is then held. The call is repeated
    /// only if you declare [`absent_after`](Self::absent_after).
    pub fn probe<F>(mut self, probe: impl FnOnce(Call) -> F + Send + 'a) -> Self
    where
        F: Future<Output = Result<Option<T>, JobError>> + Send + 'a,
    {
        self.provider.probe = Some(Box::new(|call| probe(call).boxed()));
        self
    }

    /// Declares that the provider's lookup shows a call at most this long after it was made. If the
    /// [probe](Self::probe) still finds nothing then, the call is made again, under the same key.
    ///
    /// The job waits for at least a lease, in case the call is still on its way. After a repeat or a
    /// takeover it waits for one lease more, since the old owner may go on calling for that long.
    ///
    /// Only time in which a run has the job counts, so neither a wake nor a clock that steps can
    /// shorten the wait. Meanwhile it probes again, after pauses that grow from 10 seconds to 5 minutes.
    /// That uses no attempt and none of a worker's concurrency, and a shutdown ends it at once.
    /// `run_job` spends up to 10 seconds of the wait, and then ends as `JobInterrupted`.
    ///
    /// A call that reaches the provider later than `delay` is a second effect, unless the provider honours
    /// the key.
    pub fn absent_after(mut self, delay: Duration) -> Self {
        self.provider.absent_after = Some(delay);
        self
    }

    /// Names the way by which the key reaches the provider, such as the account that is used there.
    /// If a call in doubt went by another route, the job is held, since the provider may not know
    /// that call by its key.
    pub fn by_route(mut self, route: impl Into<String>) -> Self {
        self.provider.route = Some(route.into());
        self
    }
}

impl<'a, S: JobStore, T: Serialize + DeserializeOwned + Send + 'a> IntoFuture for Remote<'a, S, T> {
    type Output = Result<T, JobError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { steps, name, provider } = self;
        Box::pin(async move {
            let result = match steps.begin(name, true) {
                Ok(Begun::ToDo(step, position)) => provider.call(&steps.run, step, position).await,
                Ok(Begun::Done(value)) => Ok(value),
                Err(error) => Err(error),
            };
            steps.end(result)
        })
    }
}

impl<T: Serialize + DeserializeOwned> Provider<'_, T> {
    async fn call<S: JobStore>(
        self,
        run: &Run<S>,
        mut step: Step,
        position: usize,
    ) -> Result<T, JobError> {
        let Self { send, window, probe, absent_after, route } = self;
        if step.doubt.is_some() && step.route != route {
            let before = step.route.as_deref().unwrap_or("the default route");
            return Err(in_doubt(&step, &format!("its key went by {before}, and has moved")));
        }
        step.route = route;
        let key = step.key.get_or_insert_with(new_key).clone();
        let repeatable = |doubt: Doubt, now: i64| {
            let used = now.max(doubt.last).saturating_sub(doubt.first);
            window.is_some_and(|window| used < milliseconds(window - window / 10))
        };
        let can_settle = window.is_some() || probe.is_some();

        if let Some(doubt) = step.doubt {
            let now = timestamp(
                run.ledger
                    .read(&run.id, Purpose::Lookup, run.ledger.settings.patience())
                    .await?
                    .now,
            );
            if !repeatable(doubt, now) {
                let probe = probe.ok_or_else(|| in_doubt(&step, "it cannot be repeated safely"))?;
                match probe(Call { key: key.clone(), in_doubt: true }).await {
                    Ok(Some(value)) => return checkpoint(run, step, position, value).await,
                    Ok(None) => believe_absence(absent_after, run.limits.lease, doubt)?,
                    Err(error) if error.kind == Kind::Fail => {
                        return Err(in_doubt(&step, &note(&*error.source)));
                    }
                    Err(error) => return Err(error),
                }
                step.doubt = None;
            }
        }

        let (earlier, marked_at) = (step.doubt, AtomicI64::new(0));
        run.write(Detail::Journal, |journal, now| {
            cancel::check(journal)?;
            let now = timestamp(now);
            marked_at.store(now, Ordering::Relaxed);
            // If the clock has stepped back since the last call, the time of the first call moves
            // back as far. Otherwise the provider's window would seem to have more time left than
            // it has.
            let first =
                earlier.map_or(now, |doubt| doubt.first.saturating_sub(doubt.last.max(now) - now));
            let doubt =
                Some(Doubt { first, last: now, attempts: journal.attempts, ..Doubt::default() });
            journal.record(position, Step { doubt, ..step.clone() });
            Ok(Next::Running(run.limits.lease))
        })
        .await?;
        let (marked_at, marked) = (marked_at.into_inner(), Instant::now());
        let may_send = || {
            let now = marked_at.saturating_add(milliseconds(marked.elapsed()));
            earlier.is_none_or(|doubt| repeatable(doubt, now))
        };
        // Check the window again, since the process may have been paused after the check above. A
        // pause from here on makes the lease lapse, which `while_leased` notices.
        if earlier.is_some_and(|doubt| !repeatable(doubt, marked_at)) {
            return Err("the provider's window closed before the call".into());
        }
        lock(&run.live).progress.phase = Phase::Calling { repeat: earlier.is_some() };
        let call = Call { key, in_doubt: earlier.is_some() };
        let error = match while_leased(run, may_send, async { send(call).await }).await {
            Ok(value) => return checkpoint(run, step, position, value).await,
            Err(error) => error,
        };
        match error.kind {
            Kind::Fail if earlier.is_some() => Err(in_doubt(&step, &note(&*error.source))),
            Kind::Retry if !can_settle => Err(in_doubt(&step, &note(&*error.source))),
            // The provider may be working on it, so the doubt stands and the window runs on.
            Kind::NotYet if can_settle => Err(error),
            Kind::Fail | Kind::NotSent | Kind::NotYet => {
                run.update(|journal, _| journal.record(position, step.clone())).await?;
                lock(&run.live).progress.phase = Phase::Working;
                Err(error)
            }
            _ => Err(error),
        }
    }
}

fn in_doubt(step: &Step, why: &str) -> JobError {
    JobError::hold(format!("step {:?} may or may not have happened: {why}", step.name))
}

/// Decides whether a probe that found nothing shows that the call never happened. If it is too
/// early to say, the error has the time that is left. Only time that the job's owners have spent
/// waiting counts, since the wall clock can step.
fn believe_absence(after: Option<Duration>, lease: Duration, doubt: Doubt) -> Result<(), JobError> {
    let after =
        after.ok_or("the probe found nothing, but the provider may report the call late")?;
    // An owner that was taken over may go on calling until its own clock says that its lease is over.
    let calling = if doubt.stopped { Duration::ZERO } else { lease };
    let needed = after.max(lease).saturating_add(calling);
    let rest = needed.saturating_sub(Duration::from_millis(doubt.waited));
    if rest.is_zero() {
        return Ok(());
    }
    let why = "the probe found nothing, but the call may still be on its way";
    Err(JobError::new(Kind::Wait, why).retry_after(rest))
}

/// Polls `call` only while the lease lasts. A process that wakes from a long pause must not go on
/// with a call that the job's next owner may have made. If the lease is renewed the call goes on,
/// and an answer that came meanwhile is read then.
async fn while_leased<S: JobStore, T>(
    run: &Run<S>,
    may_send: impl Fn() -> bool,
    call: impl Future<Output = Result<T, JobError>>,
) -> Result<T, JobError> {
    let mut call = std::pin::pin!(call);
    loop {
        let renewed = run.renewed.notified();
        let leased = poll_fn(|context| {
            if lock(&run.live).leased_until <= Instant::now() {
                return Poll::Ready(None);
            }
            call.as_mut().poll(context).map(Some)
        });
        if let Some(answer) = leased.await {
            return answer;
        }
        if timeout_at(run.gives_up_at(), renewed).await.is_err() || !may_send() {
            return Err("the lease lapsed during the call".into());
        }
    }
}

async fn checkpoint<S: JobStore, T: Serialize + DeserializeOwned>(
    run: &Run<S>,
    step: Step,
    position: usize,
    value: T,
) -> Result<T, JobError> {
    let (json, value) = encode(run, &value)?;
    let ended = Some(lock(&run.live).age());
    let step = Step { doubt: None, result: Some(json), ended, ..step };
    // If the run is stopped before the next write commits, the write that ends the run stores the
    // answer from here.
    lock(&run.live).progress.phase = Phase::Answered(position, step.clone());
    run.update(|journal, _| journal.record(position, step.clone())).await?;
    lock(&run.live).progress.phase = Phase::Working;
    Ok(value)
}
