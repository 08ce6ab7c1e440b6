//! A follow-up, without its body.

use idem::FollowUp;
use serde::Serialize;

use crate::output::{self, count};

#[derive(Serialize)]
pub struct Row<'a> {
    pub id: &'a str,
    pub topic: &'a str,
    pub state: &'static str,
    pub account: &'a str,
    pub user: Option<&'a str>,
    pub operation: &'a str,
    pub key: &'a str,
    pub line: Option<&'a str>,
    pub attempts: u32,
    pub created_at: String,
    pub due_at: Option<String>,
    pub error: Option<&'a str>,
}

impl<'a> Row<'a> {
    pub fn new(found: &'a FollowUp) -> Self {
        Self {
            id: &found.id,
            topic: &found.topic,
            state: found.state.as_str(),
            account: found.request.account(),
            user: Some(found.request.user()).filter(|user| !user.is_empty()),
            operation: found.request.operation(),
            key: found.request.key(),
            line: found.line.as_deref(),
            attempts: found.attempts,
            created_at: output::time(found.created_at),
            due_at: found.due_at.map(output::time),
            error: found.error.as_deref(),
        }
    }

    /// All but its request, on one line that is not yet inert.
    pub fn line(&self) -> String {
        let Self { id, topic, state, .. } = self;
        let attempts = count(self.attempts.into(), "attempt");
        let due = self.due_at.as_ref().map(|due| format!(", due {due}")).unwrap_or_default();
        let error = self.error.map(|error| format!(", last error: {error}")).unwrap_or_default();
        let line = self.line.map(|line| format!(" in line {line}")).unwrap_or_default();
        format!("{id} to {topic}{line}: {state}, {attempts}{due}{error}")
    }
}
