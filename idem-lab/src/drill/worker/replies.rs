//! A request's id and result, and what its client is told.

use idem_core::{Error, Outcome, RequestId, Scope};
use serde::{Deserialize, Serialize};

use super::rows::Row;
use crate::drill::messages::{Kind, Order, Reply, account, key};

#[derive(Serialize, Deserialize)]
pub struct Placed {
    pub mark: i64,
    pub quantity: i64,
    pub refund: Option<String>,
    pub padding: String,
}

impl Placed {
    pub fn by(Row { mark, order, .. }: &Row<'_>) -> Self {
        Self { mark: *mark, quantity: order.quantity, refund: None, padding: String::new() }
    }
}

pub fn id(Order { request, kind, user, .. }: Order) -> Result<RequestId, Error> {
    let (account, mut key) = (account(request).to_string(), key(request));
    if kind == Kind::Forgotten {
        // A UUIDv7 of 2022, a millisecond later for each request.
        let made = 0x0180_0000_0000 + request;
        key = format!("{:08x}-{:04x}-7000-8000-{key}", made >> 16, made & 0xffff);
    }
    let scope = match user {
        Some(user) => Scope::user(account, user.to_string()),
        None => Scope::account(account),
    };
    RequestId::new(scope, kind.operation(), key)
}

pub fn answer(Outcome { value, replayed, .. }: Outcome<Placed>) -> Reply {
    Reply::Answer { mark: value.mark, quantity: value.quantity, refund: value.refund, replayed }
}

pub fn failure(error: anyhow::Error) -> Reply {
    let text = format!("{error:#}");
    match error.downcast_ref::<Error>() {
        Some(Error::PayloadMismatch { .. }) => Reply::Mismatch,
        Some(Error::Expired { .. }) => Reply::Expired,
        Some(Error::Voided { .. }) => Reply::Voided,
        Some(Error::NeedsReconciliation { .. }) => Reply::Held,
        Some(Error::JobFailed { .. }) => Reply::Failed,
        Some(Error::TransactionEnded) => Reply::Ended,
        Some(Error::CommitUnknown { .. }) => Reply::CommitUnknown,
        Some(error) if error.is_retryable() => Reply::NotDone { code: error.code().into(), text },
        Some(_) => Reply::Fatal(text),
        None => Reply::NotDone { code: "refused".into(), text },
    }
}
