//! The options that commands take, and what each selects. A field's doc comment is its help.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args};
use idem::{Delivery, Filter, Ledger, RequestId, Scope, State, store::HistoryStore};

use crate::since;

#[derive(Args)]
pub struct Owner {
    /// The account
    #[arg(long)]
    pub account: String,
    /// One user of the account
    #[arg(long)]
    user: Option<String>,
}

impl Owner {
    pub fn scope(&self) -> Scope {
        scope(&self.account, self.user.as_deref())
    }
}

fn scope(account: &str, user: Option<&str>) -> Scope {
    user.map_or_else(|| Scope::account(account), |user| Scope::user(account, user))
}

#[derive(Args)]
pub struct Request {
    #[command(flatten)]
    owner: Owner,
    /// The operation, such as create_order
    #[arg(long)]
    operation: String,
    /// The request's key
    #[arg(allow_hyphen_values = true)]
    key: String,
}

impl Request {
    pub fn id(self) -> Result<RequestId, idem::Error> {
        RequestId::new(self.owner.scope(), self.operation, self.key)
    }
}

#[derive(Args)]
pub struct Lookup {
    #[command(flatten)]
    pub owner: Owner,
    /// The operation, such as create_order. Without it, the key is sought under every one
    #[arg(long)]
    pub operation: Option<String>,
    /// The request's key
    #[arg(allow_hyphen_values = true)]
    pub key: String,
}

#[derive(Args)]
pub struct Paging {
    /// The most rows to show
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub limit: u32,
    /// Go on from the page that gave this cursor, which is `next` in JSON
    #[arg(long, value_name = "CURSOR")]
    pub after: Option<String>,
}

#[derive(Args)]
pub struct Search {
    #[command(flatten)]
    pub owner: Owner,
    /// The whole reference, such as order/1
    #[arg(allow_hyphen_values = true)]
    pub reference: String,
    #[command(flatten)]
    pub paging: Paging,
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    pub owner: Owner,
    /// Only those in this state, such as completed, held or expired
    #[arg(long)]
    pub state: Option<State>,
    /// Only those of this operation
    #[arg(long)]
    pub operation: Option<String>,
    /// Only those recorded since a date, a time (UTC unless it says otherwise) or an age such as 2h
    #[arg(long, value_name = "WHEN", value_parser = since::parse)]
    pub since: Option<since::Since>,
    /// Newest first, as with --since, and not by key
    #[arg(long)]
    pub newest: bool,
    #[command(flatten)]
    pub paging: Paging,
}

#[derive(Args)]
pub struct Within {
    /// Only this account
    #[arg(long)]
    account: Option<String>,
    /// Only this user of the account
    #[arg(long, requires = "account")]
    user: Option<String>,
}

impl Within {
    pub fn scope(&self) -> Option<Scope> {
        self.account.as_ref().map(|account| scope(account, self.user.as_deref()))
    }
}

/// The filter that every list and bulk action over all accounts has.
#[derive(Args)]
pub struct Which {
    #[command(flatten)]
    pub within: Within,
    /// Only those of this operation
    #[arg(long)]
    operation: Option<String>,
}

impl Which {
    pub fn filter(&self) -> Filter {
        self.operation.iter().fold(Filter::default(), Filter::operation)
    }
}

const FOLLOW_UP_FILTERS: [&str; 6] = ["account", "operation", "topic", "line", "state", "stuck"];

#[derive(Args)]
pub struct WhichFollowUps {
    /// A message id, in place of the filters
    #[arg(conflicts_with_all = FOLLOW_UP_FILTERS, conflicts_with = "user")]
    pub id: Option<String>,
    #[command(flatten)]
    pub which: Which,
    /// Only those of this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only those in a line of this name
    #[arg(long)]
    line: Option<String>,
    /// Only those in this state
    #[arg(long, value_parser = PossibleValuesParser::new(["pending", "dead", "delivered", "skipped"]).try_map(|name| name.parse::<Delivery>()))]
    state: Option<Delivery>,
    /// Only the dead and the failing
    #[arg(long)]
    stuck: bool,
}

impl WhichFollowUps {
    pub fn filter(&self) -> Filter {
        let filter = self.topic.iter().fold(self.which.filter(), Filter::topic);
        let filter = self.line.iter().fold(filter, Filter::line);
        let filter = self.state.into_iter().fold(filter, Filter::delivery);
        if self.stuck { filter.stuck() } else { filter }
    }
}

#[derive(Args)]
pub struct FollowUps {
    #[command(flatten)]
    pub follow_ups: WhichFollowUps,
    #[command(flatten)]
    pub paging: Paging,
}

#[derive(Args)]
#[command(group(ArgGroup::new("target").arg("id").args(FOLLOW_UP_FILTERS).multiple(true).required(true)))]
pub struct Overrule {
    #[command(flatten)]
    pub follow_ups: WhichFollowUps,
    #[command(flatten)]
    pub actor: Actor,
    /// Go ahead. Without this, it only shows what it would do. A retry of one id does not need it
    #[arg(long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Jobs {
    #[command(flatten)]
    pub which: Which,
    /// Only those in this state
    #[arg(long, value_parser = PossibleValuesParser::new(["running", "held", "failed"]).try_map(|name| name.parse::<State>()))]
    pub state: Option<State>,
    #[command(flatten)]
    pub paging: Paging,
}

#[derive(Args)]
pub struct Actions {
    /// Only those about this account
    #[arg(long)]
    pub account: Option<String>,
    #[command(flatten)]
    pub paging: Paging,
}

#[derive(Args)]
pub struct Console {
    /// Where to listen. Port 0 takes any free port
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    pub listen: SocketAddr,
    /// Show no payload, result or error text, and allow no action
    #[arg(long)]
    pub read_only: bool,
}

/// Who acts, where a reason is optional.
#[derive(Args)]
pub struct Actor {
    /// Who decided, for `idem actions`
    #[arg(long, value_name = "WHO", value_parser = trimmed, default_value_t = login_name())]
    by: String,
    /// Why, in one line
    #[arg(long, value_parser = trimmed, default_value = "no reason given")]
    why: String,
}

impl Actor {
    pub fn on<S: HistoryStore>(&self, ledger: &Ledger<S>) -> Ledger<S> {
        ledger.acting_as(&self.by, &self.why)
    }
}

/// Who decides about a job. The reason is required, and is stored with the job.
#[derive(Args)]
pub struct Decision {
    /// Who decided
    #[arg(long, value_name = "WHO", value_parser = trimmed, default_value_t = login_name())]
    pub by: String,
    /// Why, in one line
    #[arg(long, value_parser = trimmed)]
    pub why: String,
}

/// A container's user may have no name.
pub fn login_name() -> String {
    whoami::username().unwrap_or_else(|_| "unknown".into())
}

fn trimmed(text: &str) -> Result<String, Infallible> {
    Ok(text.trim().into())
}

#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub decision: Decision,
    /// Go ahead. Without this, it only counts
    #[arg(long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Resolve {
    #[command(flatten)]
    pub request: Request,
    #[command(flatten)]
    pub finding: Finding,
    #[command(flatten)]
    pub decision: Decision,
    /// The fence that you saw. If the job has moved on since, nothing is changed
    #[arg(long, value_name = "NUMBER")]
    pub fence: Option<u64>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Finding {
    /// The step in doubt, or the request, happened with this result
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    pub happened: Option<String>,
    /// It did not and will not, so the step runs again, or the key is free
    #[arg(long)]
    pub did_not_happen: bool,
    /// What stopped the job has been mended. A step in doubt stays in doubt
    #[arg(long)]
    resume: bool,
    /// End the job as failed, for good. Its finished steps stand
    #[arg(long)]
    pub fail: bool,
}

#[derive(Args)]
pub struct Erase {
    #[command(flatten)]
    pub owner: Owner,
    /// The operation of the one request to erase
    #[arg(long, requires = "key")]
    pub operation: Option<String>,
    /// Its key. Without one, every request of the user or the account is erased
    #[arg(requires = "operation", allow_hyphen_values = true)]
    pub key: Option<String>,
    /// Also drop their pending and dead follow-ups, which are then never delivered
    #[arg(long)]
    pub including_unsettled: bool,
    #[command(flatten)]
    pub actor: Actor,
    /// Go ahead. Without this, it only counts
    #[arg(long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Forget {
    /// Such as 90d or 6months. UUIDv7 keys made before then are refused even on a first attempt
    #[arg(long, value_name = "AGE", value_parser = age)]
    pub older_than: Duration,
    /// Only this operation
    #[arg(long)]
    pub operation: Option<String>,
    /// Delete the tombstones of other keys too, WHICH CAN THEN RUN AGAIN
    #[arg(long)]
    pub allow_reuse: bool,
    /// Count, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub actor: Actor,
    /// Go ahead with --allow-reuse
    #[arg(long)]
    pub yes: bool,
}

fn age(text: &str) -> Result<Duration, String> {
    // Six minutes taken for six months would raise a horizon that never comes down.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit.eq_ignore_ascii_case("m")) {
        return Err("m could be either unit; write min or months".into());
    }
    crate::age::parse(text)
}
