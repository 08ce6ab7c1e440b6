//! Which action a URL names, and who may take it.

use http::StatusCode;
use idem_core::{Erase, Lookup, RequestId, Resolution};

use crate::link::{Link, scope};
use crate::operator::role_for;
use crate::response::Refusal;
use crate::selection::Selection;
use crate::visit::Visit;

pub enum Deed<'a> {
    Void(RequestId),
    /// The result of `Happened` is empty here, since it comes with the form.
    Resolve(RequestId, Resolution),
    Cancel(RequestId),
    Erase(Erasure<'a>),
    Retry(&'a str),
    Skip(&'a str),
    RetryAll(Selection<'a>),
    SkipAll(Selection<'a>),
    ResumeAll(Selection<'a>),
}

pub enum Erasure<'a> {
    Request(RequestId),
    Scope { account: &'a str, user: &'a str },
}

impl Erasure<'_> {
    pub fn plan(&self) -> Erase {
        match self {
            Self::Request(id) => Erase::request(id.clone()),
            Self::Scope { account, user } => Erase::scope(scope(account, user)),
        }
    }
}

impl<'a> Deed<'a> {
    /// The only way to make one, so nobody previews or takes an action beyond their role.
    pub fn of(visit: &'a Visit) -> Result<Self, Refusal> {
        let (query, verb) = (&visit.query, visit.query.get("do"));
        if !visit.may(verb) {
            let (needed, role) = (role_for(verb).name(), visit.operator.role.name());
            let message = format!("This takes the role “{needed}”, and yours is “{role}”.");
            return Err(Refusal::new(StatusCode::FORBIDDEN, message));
        }
        let refuse = |message| Err(Refusal::new(StatusCode::BAD_REQUEST, message));
        // Acting on one thing and on many have different verbs. So a URL that has lost a parameter
        // is refused, and never acts on more than was meant.
        Ok(match verb {
            "void" => Self::Void(query.id()?),
            "happened" => Self::Resolve(query.id()?, Resolution::Happened(String::new())),
            "did_not_happen" => Self::Resolve(query.id()?, Resolution::DidNotHappen),
            "resume" => Self::Resolve(query.id()?, Resolution::Resume),
            "fail" => Self::Resolve(query.id()?, Resolution::Fail),
            "cancel" => Self::Cancel(query.id()?),
            "erase" => Self::Erase(Erasure::Request(query.id()?)),
            "erase_account" if query.has("user") && query.given("user").is_none() => {
                return refuse("The user is empty. Name one, or erase from the account's page.");
            }
            "erase_account" => Self::Erase(Erasure::Scope {
                account: query.get("account"),
                user: query.get("user"),
            }),
            "retry" | "skip" if query.has("user") => {
                return refuse("This action takes a message id, and no user.");
            }
            "skip_all" if !Selection::of(query).is_narrowed() => {
                return refuse(
                    "Name the account, topic or line whose follow-ups are to be skipped.",
                );
            }
            "retry" => Self::Retry(query.get("id")),
            "skip" => Self::Skip(query.get("id")),
            "retry_all" => Self::RetryAll(Selection::to_act_on(query)?),
            "skip_all" => Self::SkipAll(Selection::to_act_on(query)?),
            "resume_all" => {
                Self::ResumeAll(Selection { state: "held", ..Selection::to_act_on(query)? })
            }
            _ => return Err(Refusal::no_such_page()),
        })
    }

    /// Adds what it acts on to a link.
    pub fn onto(&self, link: Link) -> Link {
        match self {
            Self::Void(id)
            | Self::Resolve(id, _)
            | Self::Cancel(id)
            | Self::Erase(Erasure::Request(id)) => link.with_id(id),
            Self::Erase(Erasure::Scope { account, user }) => {
                link.with("account", account).with("user", user)
            }
            Self::Retry(id) | Self::Skip(id) => link.with("id", id),
            Self::RetryAll(chosen) | Self::SkipAll(chosen) | Self::ResumeAll(chosen) => {
                chosen.onto(link)
            }
        }
    }

    /// The page of what it acts on, and a label for it.
    pub fn back(&self) -> (Link, &'static str) {
        let (page, label) = match self {
            Self::Erase(Erasure::Scope { .. }) => ("account", "Back to the account"),
            Self::Retry(_) | Self::Skip(_) => ("follow_up", "Back to the follow-up"),
            Self::RetryAll(_) | Self::SkipAll(_) => ("follow_ups", "See the follow-ups"),
            Self::ResumeAll(_) => ("jobs", "See the held jobs"),
            _ => ("request", "Back to the request"),
        };
        (self.onto(Link::to(page)), label)
    }

    /// The account that a decision on a job is recorded under.
    pub fn account(&self) -> Option<&str> {
        match self {
            Self::Resolve(id, _) | Self::Cancel(id) => Some(id.account()),
            _ => None,
        }
    }

    /// What a form remembers of its job, to tell whether that has changed since.
    pub fn seen(&self, found: &Lookup) -> String {
        let created_at =
            found.created_at.and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
        let job = found.job.as_ref().map(|job| {
            // A cancellation ignores the fence. A job that polls gets a new one at every poll, so
            // the form would always be out of date.
            let fence = if matches!(self, Self::Cancel(_)) { 0 } else { job.fence };
            let finished = job.history.iter().filter(|step| step.happened == Some(true)).count();
            format!("{fence}.{finished}.{}", job.resolutions.len())
        });
        format!(
            "{}.{}.{}",
            found.state,
            created_at.unwrap_or_default().as_millis(),
            job.unwrap_or_default()
        )
    }
}
