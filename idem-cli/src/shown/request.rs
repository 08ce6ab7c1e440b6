//! A request, without its contents.

use std::time::SystemTime;

use idem::{Lookup, RequestId, State};
use serde::Serialize;

use crate::output;

/// What a lookup shares with a row of a list.
#[derive(Serialize)]
pub struct Heading<'a> {
    pub state: &'static str,
    pub account: &'a str,
    pub user: Option<&'a str>,
    pub operation: &'a str,
    pub key: &'a str,
    pub reference: Option<&'a str>,
    pub created_at: Option<String>,
    pub expires_at: Option<String>,
}

impl<'a> Heading<'a> {
    pub fn of(found: &'a Lookup) -> Self {
        let reference = found.reference.as_deref();
        Self::new(&found.id, found.state, reference, found.created_at, found.expires_at)
    }

    pub fn new(
        id: &'a RequestId,
        state: State,
        reference: Option<&'a str>,
        created_at: Option<SystemTime>,
        expires_at: Option<SystemTime>,
    ) -> Self {
        Self {
            state: state.as_str(),
            account: id.account(),
            user: Some(id.user()).filter(|user| !user.is_empty()),
            operation: id.operation(),
            key: id.key(),
            reference,
            created_at: created_at.map(output::time),
            expires_at: expires_at.map(output::time),
        }
    }
}
