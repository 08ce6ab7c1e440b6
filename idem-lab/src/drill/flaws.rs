//! Ledgers broken on purpose, which show that the auditor can fail.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::audit::{self, Rule, Violation};
use super::clients::tour;
use super::messages::Backend;
use super::stage::{PATIENCE, Stage};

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
        }
    }

    /// What the auditor finds after a few requests on SQLite, with no fault.
    pub async fn audit(self, seed: u64) -> Result<Vec<Violation>> {
        let stage = Stage::set(Backend::Sqlite, seed, Some(self)).await?;
        tour(&stage).await?;
        let stuck = self == Self::StrandsFollowUps;
        let books = stage.finish(if stuck { Duration::from_secs(1) } else { PATIENCE }).await?;
        Ok(audit::at_the_end(&stage.evidence(), &books))
    }
}

/// Fails unless the auditor catches each broken ledger under the rules that it breaks.
pub async fn catch_all(seed: u64) -> Result<usize> {
    let catch = async |flaw: &Flaw| {
        let found = flaw.audit(seed).await?;
        for rule in flaw.breaks() {
            let caught = found.iter().any(|violation| violation.rule == *rule);
            ensure!(caught, "the auditor did not report {rule:?} of a ledger that {flaw:?}");
        }
        Ok(())
    };
    Ok(try_join_all(Flaw::value_variants().iter().map(catch)).await?.len())
}
