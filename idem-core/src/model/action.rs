//! What operators have done.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{RequestId, Scope, shown};

/// A change that was made through a ledger that was [acting as](crate::Ledger::acting_as) somebody.
/// It has no payload or result, and outlives an erasure.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Action {
    /// Its own id.
    pub id: String,
    /// When, by the database's clock.
    #[serde(serialize_with = "shown::time")]
    pub at: SystemTime,
    /// Who.
    pub by: String,
    /// Why.
    pub why: String,
    /// `void`, `retry`, `skip`, `erase`, `erase_including_unsettled`, `forget`,
    /// `forget_allowing_reuse`, `cancel`, or a resolution: `happened`, `did_not_happen`, `resume` or `fail`.
    pub action: String,
    /// What it was done to.
    pub target: Target,
    /// How many requests, jobs or follow-ups it changed. A bulk action has none until it has
    /// finished, so with none it may have changed some.
    pub count: Option<u64>,
}

/// What an action was done to. A bulk action has the parts of its scope and its filter.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Target {
    /// The account.
    pub account: Option<String>,
    /// The user.
    pub user: Option<String>,
    /// The operation.
    pub operation: Option<String>,
    /// The request's key.
    pub key: Option<String>,
    /// The topic.
    pub topic: Option<String>,
    /// The name of the line.
    pub line: Option<String>,
    /// The state that a bulk action was limited to, such as `dead`, `stuck` or `held`.
    pub state: Option<String>,
    /// The message id.
    pub message: Option<String>,
}

impl Target {
    pub(crate) fn scope(scope: Option<&Scope>) -> Self {
        let Some(start) = scope.map(Scope::start) else { return Self::default() };
        let user = Some(start.user().to_owned()).filter(|user| !user.is_empty());
        Self { account: Some(start.account().into()), user, ..Self::default() }
    }

    pub(crate) fn request(id: &RequestId) -> Self {
        let (operation, key) = (Some(id.operation().into()), Some(id.key().into()));
        Self { operation, key, ..Self::scope(Some(id.scope())) }
    }
}
