//! Ledgers broken on purpose, which show that the auditor can fail.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::audit::{self, Rule, Violation};
use super::clients::tour;
use super::messages::{Backend, Kind, Twist};
use super::stage::{PATIENCE, Purpose, Stage};
use super::subscriber::Subscriber;
use super::{format_1, stories};

/// On a busy machine a flaw may get no chance to show, as when nothing overtakes in a line.
const TRIES: usize = 5;
const AT_ONCE: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Flaw {
    /// Commits the order without its receipt
    ForgetsKeys,
    /// Commits the receipt without its order
    LosesWrites,
    /// Replays for any payload
    IgnoresPayloads,
    /// Refuses the payload that it has just stored
    RefusesRetries,
    /// Reports a commit as rolled back
    DeniesCommits,
    /// Never delivers a request's second follow-up
    StrandsFollowUps,
    /// Repeats a remote call under a new key
    ChangesKeys,
    /// Commits part of a batch
    SplitsBatches,
    /// Commits a joined request without its caller's write
    LeavesCallers,
    /// Puts no follow-up in its named line
    IgnoresLines,
    /// Sends a delayed follow-up at once
    IgnoresDelays,
    /// Repeats a call that only an operator may settle
    SkipsOperators,
    /// Lets a cancelled job go on
    CancelsNothing,
    /// Stores what a handler writes after ending its transaction
    LetsWritesEscape,
    /// Leaves a voided key free
    VoidsNothing,
    /// Keeps an erased result
    ErasesNothing,
    /// Forgets a key without raising the horizon
    DropsHorizons,
    /// Loses its keys in the upgrade
    UpgradesBadly,
    /// Publishes only its inserts
    HidesUpdates,
}

impl Flaw {
    /// Those without one are made in the worker.
    pub fn trigger(self) -> Option<String> {
        let trigger = match self {
            Self::ForgetsKeys => {
                "AFTER INSERT ON idem_requests BEGIN DELETE FROM idem_requests WHERE operation = 'order'; END"
            }
            Self::LosesWrites => "BEFORE INSERT ON entries BEGIN SELECT raise(IGNORE); END",
            Self::StrandsFollowUps => {
                "BEFORE UPDATE ON idem_follow_ups WHEN old.due_from IS NULL BEGIN SELECT raise(IGNORE); END"
            }
            Self::SplitsBatches => {
                "BEFORE INSERT ON entries WHEN new.request = 1 BEGIN SELECT raise(IGNORE); END"
            }
            Self::LeavesCallers => {
                "BEFORE INSERT ON entries WHEN new.step = 'noted' BEGIN SELECT raise(IGNORE); END"
            }
            Self::DropsHorizons => "BEFORE INSERT ON idem_horizons BEGIN SELECT raise(IGNORE); END",
            Self::UpgradesBadly => {
                "AFTER UPDATE ON idem_schema BEGIN DELETE FROM idem_requests; END"
            }
            _ => return None,
        };
        Some(format!("CREATE TRIGGER flaw {trigger}"))
    }

    /// Between them, they break every rule.
    fn breaks(self) -> &'static [Rule] {
        use Rule::*;
        match self {
            Self::ForgetsKeys => &[OneEffect, OrderWithReceipt, AnswerNeverChanges],
            Self::LosesWrites => &[OrderWithReceipt, AcknowledgedIsPresent, FollowUpIsGenuine],
            Self::IgnoresPayloads => &[OnePayload],
            Self::RefusesRetries => &[RefusalIsTrue],
            Self::DeniesCommits => &[RolledBackIsAbsent],
            Self::StrandsFollowUps => &[FollowUpIsDelivered, NothingStuck],
            Self::ChangesKeys => &[OneCharge],
            Self::SplitsBatches | Self::LeavesCallers => &[AllOrNothing],
            Self::IgnoresLines => &[LineIsInOrder],
            Self::IgnoresDelays => &[DelayIsKept],
            Self::SkipsOperators => &[HeldJobWaits],
            Self::CancelsNothing => &[CancelledJobStops],
            Self::LetsWritesEscape => &[NothingEscapes],
            Self::VoidsNothing => &[VoidedNeverRuns],
            Self::ErasesNothing => &[ErasedNeverReplays],
            Self::DropsHorizons => &[ForgottenNeverRuns],
            Self::UpgradesBadly => &[OneEffect, AnswerNeverChanges],
            Self::HidesUpdates => &[SubscriberAgrees],
        }
    }

    /// What the auditor finds after a few requests, with no fault.
    pub async fn audit(self, seed: u64) -> Result<Vec<Violation>> {
        let (backend, purpose) = match self {
            Self::HidesUpdates => (Backend::TokioPostgres, Purpose::Upgrade),
            Self::UpgradesBadly => (Backend::Sqlite, Purpose::Upgrade),
            _ => (Backend::Sqlite, Purpose::Faults),
        };
        let (stage, mut subscriber) = (Stage::set(backend, purpose, seed, Some(self)).await?, None);
        match self {
            Self::SplitsBatches => {
                let orders = [(); 3].map(|()| stage.order(Kind::Batched));
                stage.send_batch(&stage.any_worker(), &orders, Twist::None).await;
            }
            Self::LeavesCallers => drop(stage.settle(stage.order(Kind::Joined)).await?),
            Self::IgnoresLines | Self::IgnoresDelays => stories::queue_up(&stage).await?,
            Self::SkipsOperators => stories::hold(&stage).await?,
            Self::CancelsNothing => stories::cancel_in_call(&stage).await?,
            Self::LetsWritesEscape => stories::escape(&stage, Twist::EndByRollback).await?,
            Self::VoidsNothing => stories::void(&stage, false).await?,
            Self::ErasesNothing => stories::erase(&stage, stage.order(Kind::Erased)).await?,
            Self::DropsHorizons => stories::forget(&stage).await?,
            Self::UpgradesBadly => format_1::replay(&stage).await?,
            Self::HidesUpdates => {
                format_1::replay(&stage).await?;
                subscriber = Some(Subscriber::start(&stage.database(), "insert").await?);
                stage.settle(stage.order(Kind::Order)).await?;
            }
            _ => tour(&stage).await?,
        }
        let (moment, stuck) = (Duration::from_secs(1), self == Self::StrandsFollowUps);
        let books = stage.finish(if stuck { moment } else { PATIENCE }).await?;
        let mut found = audit::at_the_end(&stage.evidence(), &books);
        if let Some(subscriber) = subscriber {
            found.extend(subscriber.audit().await?);
        }
        Ok(found)
    }

    async fn catch(self, seed: u64) -> Result<()> {
        for _ in 0..TRIES {
            let found = self.audit(seed).await?;
            if self.breaks().iter().all(|rule| found.iter().any(|it| it.rule == *rule)) {
                return Ok(());
            }
        }
        bail!("the auditor did not report {:?} of a ledger that {self:?}", self.breaks())
    }
}

/// Fails unless the auditor catches each broken ledger under the rules that it breaks.
pub async fn catch_all(seed: u64) -> Result<usize> {
    // From the end, where the slowest is.
    let flaws = stream::iter(Flaw::value_variants().iter().rev()).map(Ok);
    flaws.try_for_each_concurrent(AT_ONCE, |flaw| flaw.catch(seed)).await?;
    Ok(Flaw::value_variants().len())
}
