//! The contract's five cases, played against an application's handler.

use std::fmt::Display;
use std::time::Duration;

use futures_util::future::join;

use super::{Clock, advance};
use crate::ledger::Ledger;
use crate::ledger::faults::Fault;
use crate::model::{RequestId, Scope, State, new_key};

/// How long a result with no window has to go on replaying.
const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The first of the [five cases](five_cases) that a handler got wrong.
#[derive(Debug, thiserror::Error)]
#[error("the case {case:?} failed: {problem}")]
#[non_exhaustive]
pub struct FailedCase {
    /// Its name in the contract, such as `"The key again"`.
    pub case: &'static str,
    /// What went wrong.
    pub problem: String,
}

/// Plays the contract's five cases against your handler, with a lost reply and a rollback among them.
///
/// - `send` makes one attempt as a client would, by a call or over HTTP. The handler must use that
///   id on `ledger` or a clone. It gives `Ok` with what a replay has to repeat, or `Err` for a refusal.
/// - `payloads` are two that the handler accepts, and that differ. The first is carried out five times.
///   The ledger itself has to see that they differ, so the handler must pass it the whole payload.
/// - `count` counts the handler's effects, such as rows of orders. Nothing else may change it meanwhile.
///
/// The last case [moves the clock](advance) past the request's window. With no window it moves a
/// year, and expects a replay.
///
/// The changed payload and the late retry have to be refused by the ledger, and not by your handler
/// for a reason of its own.
///
/// For an HTTP handler, give your router a clone of the ledger. In `send`, pass `id.key()` as the
/// `Idempotency-Key`. Return the status and the body, or `Err` if the status is not a success.
///
/// # Errors
/// The first case that failed, and how.
pub async fn five_cases<S: Clock, P, T: PartialEq, E: Display, C: Display>(
    ledger: &Ledger<S>,
    scope: Scope,
    operation: &str,
    payloads: [P; 2],
    send: impl AsyncFn(&RequestId, &P) -> Result<T, E>,
    count: impl AsyncFn() -> Result<i64, C>,
) -> Result<(), FailedCase> {
    let [payload, changed] = &payloads;
    // Boxed, or the many copies of the handler's future could overflow a test's stack.
    let send = async |id: &RequestId, payload: &P| Box::pin(send(id, payload)).await;
    let new_id = || RequestId::new(scope.clone(), operation, new_key()).map_err(text);
    let count = async || count().await.map_err(|error| format!("counting failed: {error:#}"));
    let accepted = async |id: &RequestId, what: &str| {
        send(id, payload).await.map_err(|error| format!("{what} was refused: {error:#}"))
    };
    let replays = async |id: &RequestId, first: &T| {
        require(accepted(id, "the retry").await? == *first, "the retry got a different answer")
    };
    // The handler may fail for reasons of its own, which would hide that the ledger saw nothing wrong.
    let refused = async |id: &RequestId, payload: &P, code, what: &str| {
        ledger.faults().arm(id, Fault::Refusal(code));
        let failed = send(id, payload).await.is_err();
        let by_the_ledger = ledger.faults().disarm(id);
        require(failed, format!("{what} was not refused"))?;
        require(by_the_ledger, format!("{what} failed, but the ledger did not answer {code}"))
    };
    let changed_by = async |before: i64, expected: i64, what: &str| {
        let found = count().await?.wrapping_sub(before);
        require(found == expected, format!("{what} changed the count by {found}, not {expected}"))
    };
    let retried_after = async |fault: Fault, effects: i64, what: &str| {
        let (id, before) = (new_id()?, count().await?);
        ledger.faults().arm(&id, fault);
        // The handler may report the fault, or try again by itself.
        drop(send(&id, payload).await);
        ledger.faults().disarm(&id);
        accepted(&id, what).await?;
        changed_by(before, effects, what).await
    };

    let (id, first, effects) = case("The key again", async {
        let (id, before) = (new_id()?, count().await?);
        let first = accepted(&id, "the first attempt").await?;
        let effects = count().await?.wrapping_sub(before);
        require(effects != 0, "the first attempt did not change the count")?;
        let recorded = ledger.lookup(&id).await.map_err(text)?.state == State::Completed;
        require(recorded, "the ledger has no result under the scope, operation and key given")?;
        replays(&id, &first).await?;
        changed_by(before, effects, "an attempt and its retry").await?;
        retried_after(Fault::LoseReply, effects, "a request that was retried after a lost reply")
            .await?;
        Ok((id, first, effects))
    })
    .await?;

    case("Two attempts at once", async {
        let (id, before) = (new_id()?, count().await?);
        match join(accepted(&id, "each attempt"), accepted(&id, "each attempt")).await {
            (Ok(one), Ok(other)) => require(one == other, "they got different answers")?,
            // With a short wait, the second is told to come back.
            (Ok(one), Err(_)) | (Err(_), Ok(one)) => replays(&id, &one).await?,
            (Err(refusal), Err(_)) => return Err(refusal),
        }
        changed_by(before, effects, "the two").await?;
        let what =
            "a request that was retried after a rollback, which undoes only writes through `tx`,";
        retried_after(Fault::RollBack, effects, what).await
    })
    .await?;

    case("The key with a changed payload", async {
        let before = count().await?;
        refused(&id, changed, "request_key_reused", "the changed payload").await?;
        replays(&id, &first).await?;
        changed_by(before, 0, "the changed payload").await
    })
    .await?;

    case("A deliberate new key, same payload", async {
        let before = count().await?;
        accepted(&new_id()?, "the new key").await?;
        changed_by(before, effects, "the new key").await
    })
    .await?;

    case("The key after its retention window", async {
        let (found, before) = (ledger.lookup(&id).await.map_err(text)?, count().await?);
        let window = found.expires_at.zip(found.created_at);
        let window = window.map(|(end, start)| end.duration_since(start).unwrap_or_default());
        advance(ledger, window.unwrap_or(YEAR)).await.map_err(text)?;
        match window {
            Some(_) => refused(&id, payload, "expired", "the key").await?,
            None => replays(&id, &first).await?,
        }
        changed_by(before, 0, "the late retry").await
    })
    .await
}

async fn case<T>(
    case: &'static str,
    playing: impl Future<Output = Result<T, String>>,
) -> Result<T, FailedCase> {
    playing.await.map_err(|problem| FailedCase { case, problem })
}

fn require(is_met: bool, problem: impl Into<String>) -> Result<(), String> {
    if is_met { Ok(()) } else { Err(problem.into()) }
}

fn text(error: impl Display) -> String {
    format!("{error:#}")
}
