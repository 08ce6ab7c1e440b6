//! Proof that the auditor can fail: it has to catch each ledger that is broken on purpose.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::audit::{self, Rule, Violation};
use super::clients::tour;
use super::faults::signals::kill_at;
use super::flaws::Flaw;
use super::messages::{Backend, Bulk, Kind, Mode, Point, Refund, Twist};
use super::site::Purpose;
use super::stage::{PATIENCE, Stage};
use super::stories::{keys, outages, refunds};
use super::subscriber::Subscriber;

/// On a busy machine a flaw may get no chance to show, as when nothing overtakes in a line.
const TRIES: usize = 5;
const AT_ONCE: usize = 6;

/// How long to wait for a ledger that can never finish. It is several of the workers' polls.
const STUCK: Duration = Duration::from_secs(3);

/// Between them, the flaws break every rule.
fn rules_broken_by(flaw: Flaw) -> &'static [Rule] {
    use {Flaw::*, Rule::*};
    match flaw {
        ForgetsKeys => &[OneEffect, OrderWithReceipt, AnswerNeverChanges],
        LosesWrites => &[OrderWithReceipt, AcknowledgedIsPresent, FollowUpIsGenuine],
        IgnoresPayloads => &[OnePayload],
        RefusesRetries => &[RefusalIsTrue],
        DeniesCommits => &[RolledBackIsAbsent],
        StrandsFollowUps => &[FollowUpIsDelivered, NothingStuck],
        ChangesKeys => &[OneCharge],
        SplitsBatches | LeavesCallers => &[AllOrNothing],
        IgnoresLines => &[LineIsInOrder],
        IgnoresDelays => &[DelayIsKept],
        SkipsOperators => &[HeldJobWaits],
        CancelsNothing => &[CancelledJobStops],
        LetsWritesEscape | EscapesFromBegin | EscapesFromBatches | EscapesFromSteps => {
            &[NothingEscapes]
        }
        HoldsNoKey => &[EscapeIsHeld],
        LosesStartedJobs | StartsJobsTwice => &[OneJobIsStarted],
        LosesWakes => &[WakeIsHeard],
        FailsSilently => &[FailureIsAnnounced],
        ForgetsSteps => &[OneEffect],
        DropsBuffers => &[FollowUpIsDelivered],
        ReusesAttempts => &[AttemptIsMadeOnce],
        WidensBulkActions => &[BulkActionKeepsToItsScope],
        CutsBulkActions => &[BulkActionIsWhole],
        CountsNoActions => &[BulkActionIsRecorded],
        VoidsNothing => &[VoidedNeverRuns],
        ErasesNothing => &[ErasedNeverReplays],
        DropsHorizons => &[ForgottenNeverRuns],
        UpgradesBadly => &[OneEffect, AnswerNeverChanges],
        HidesUpdates => &[SubscriberAgrees],
    }
}

/// Sends the few requests in which `flaw` shows.
async fn provoke(stage: &Arc<Stage>, flaw: Flaw) -> Result<()> {
    use Flaw::*;
    match flaw {
        SplitsBatches => {
            let orders = [(); 3].map(|()| stage.order(Kind::Batched));
            stage.send_batch(&stage.any_worker(), &orders, Twist::None).await;
            Ok(())
        }
        LeavesCallers => stage.settle(stage.order(Kind::Joined)).await.map(drop),
        IgnoresLines | IgnoresDelays => keys::queue_up(stage).await,
        SkipsOperators => keys::hold(stage).await,
        CancelsNothing => keys::cancel_in_call(stage).await,
        LetsWritesEscape => keys::escape(stage, Mode::Execute).await,
        EscapesFromBegin => keys::escape(stage, Mode::Begin).await,
        EscapesFromBatches => keys::escape(stage, Mode::Batch).await,
        EscapesFromSteps => keys::escape(stage, Mode::Step).await,
        HoldsNoKey => keys::escape(stage, Mode::Joined).await,
        LosesStartedJobs | StartsJobsTwice => refunds::start(stage, Refund::Completes).await,
        LosesWakes => refunds::wake_from_pause(stage).await,
        FailsSilently => refunds::start(stage, Refund::Fails).await,
        ForgetsSteps => kill_at(stage, Point::Begun, Kind::Order).await,
        DropsBuffers => kill_at(stage, Point::Buffered, Kind::Mailing).await,
        WidensBulkActions => {
            outages::strand_bystander(stage).await?;
            outages::recover(stage, Bulk::Retry).await
        }
        CutsBulkActions | CountsNoActions => outages::recover(stage, Bulk::Skip).await,
        VoidsNothing => keys::void(stage, false).await,
        ErasesNothing => keys::erase(stage, stage.order(Kind::Erased)).await,
        DropsHorizons => keys::forget(stage).await,
        UpgradesBadly | HidesUpdates => keys::replay_format_1(stage).await,
        _ => tour(stage).await,
    }
}

/// What the auditor finds in a ledger with this flaw.
pub async fn audit(flaw: Flaw, seed: u64) -> Result<Vec<Violation>> {
    let (backend, purpose) = match flaw {
        Flaw::HidesUpdates => (Backend::TokioPostgres, Purpose::Upgrade),
        Flaw::UpgradesBadly => (Backend::Sqlite, Purpose::Upgrade),
        _ if flaw.lets_writes_escape() => (Backend::Sqlx, Purpose::Faults),
        _ => (Backend::Sqlite, Purpose::Faults),
    };
    let (stage, mut subscriber) = (Stage::set(backend, purpose, seed, Some(flaw)).await?, None);
    provoke(&stage, flaw).await?;
    if flaw == Flaw::HidesUpdates {
        subscriber = Some(Subscriber::start(&stage.database(), "insert").await?);
        stage.settle(stage.order(Kind::Order)).await?;
    }
    let stuck = matches!(flaw, Flaw::StrandsFollowUps | Flaw::LosesWakes | Flaw::CutsBulkActions);
    let books = stage.finish(if stuck { STUCK } else { PATIENCE }).await?;
    let mut found = audit::at_the_end(&stage.evidence(), &books);
    if let Some(subscriber) = subscriber {
        found.extend(subscriber.audit().await?);
    }
    Ok(found)
}

async fn catch(flaw: Flaw, seed: u64) -> Result<()> {
    let rules = rules_broken_by(flaw);
    for _ in 0..TRIES {
        let found = audit(flaw, seed).await?;
        if rules.iter().all(|rule| found.iter().any(|it| it.rule == *rule)) {
            return Ok(());
        }
    }
    bail!("the auditor did not report {rules:?} of a ledger that {flaw:?}")
}

/// Fails unless the auditor catches each broken ledger under the rules that it breaks.
pub async fn catch_all(seed: u64) -> Result<usize> {
    // The last flaw takes longest, so it starts first.
    let flaws = stream::iter(Flaw::value_variants().iter().rev()).map(Ok);
    flaws.try_for_each_concurrent(AT_ONCE, |flaw| catch(*flaw, seed)).await?;
    Ok(Flaw::value_variants().len())
}
