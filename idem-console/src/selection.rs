//! What a page and its actions both select: a filter, or one follow-up.

use http::StatusCode;
use idem_core::store::HistoryStore;
use idem_core::{Error, Filter, FollowUp, Ledger, Scope};
use maud::{Markup, html};

use crate::link::{Link, Params};
use crate::response::Refusal;
use crate::view::text::text;

/// The parts of a filter, as a query has them. One that is empty selects everything.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'a> {
    pub account: &'a str,
    pub operation: &'a str,
    pub topic: &'a str,
    pub line: &'a str,
    pub state: &'a str,
}

impl<'a> Selection<'a> {
    pub fn of(query: &'a Params) -> Self {
        let [account, operation, topic, line, state] =
            ["account", "operation", "topic", "line", "state"].map(|name| query.get(name));
        Self { account, operation, topic, line, state }
    }

    fn parts(self) -> [(&'static str, &'a str); 5] {
        let Self { account, operation, topic, line, state } = self;
        [
            ("account", account),
            ("operation", operation),
            ("topic", topic),
            ("line", line),
            ("state", state),
        ]
    }

    /// The selection of a bulk action. It refuses a part that is present but empty, since ignoring
    /// that would make the action wider than was meant.
    pub fn to_act_on(query: &'a Params) -> Result<Self, Error> {
        let chosen = Self::of(query);
        let reason = if query.has("user") {
            "this action cannot be limited to one user"
        } else if chosen.parts().iter().any(|(name, value)| query.has(name) && value.is_empty()) {
            "one of its parts is empty"
        } else {
            return Ok(chosen);
        };
        Err(Error::InvalidArgument { what: "filter", reason })
    }

    /// Whether it names something. A state alone does not.
    pub fn is_narrowed(self) -> bool {
        [self.account, self.operation, self.topic, self.line] != [""; 4]
    }

    pub fn onto(self, link: Link) -> Link {
        self.parts().into_iter().fold(link, |link, (name, value)| link.with(name, value))
    }

    pub fn scope(self) -> Option<Scope> {
        (!self.account.is_empty()).then(|| Scope::account(self.account))
    }

    pub fn follow_ups(self) -> Result<Filter, Error> {
        Ok(match self.state {
            "" => self.names(),
            "stuck" => self.names().stuck(),
            state => self.names().delivery(state.parse()?),
        })
    }

    pub fn jobs(self) -> Result<Filter, Error> {
        Ok(self.names().state(self.state.parse()?))
    }

    /// The ledger refuses a part that does not fit what is listed.
    fn names(self) -> Filter {
        let mut filter = Filter::default();
        if !self.operation.is_empty() {
            filter = filter.operation(self.operation);
        }
        if !self.topic.is_empty() {
            filter = filter.topic(self.topic);
        }
        if !self.line.is_empty() {
            filter = filter.line(self.line);
        }
        filter
    }

    /// The rows of a `dl`.
    pub fn facts(self) -> Markup {
        html! {
            @if self.account.is_empty() { dt { "account" } dd { strong { "Every account" } } }
            @for (name, value) in self.parts() {
                @if !value.is_empty() { dt { (name) } dd { (text(value)) } }
            }
        }
    }
}

pub(crate) async fn find_follow_up<S: HistoryStore>(
    ledger: &Ledger<S>,
    id: &str,
) -> Result<FollowUp, Refusal> {
    let gone =
        "No follow-up has this message id. A relay cleans one up some time after it is settled.";
    ledger.follow_up(id).await?.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, gone))
}
