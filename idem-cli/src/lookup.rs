//! One request, as `lookup` and `void` show it.

use anyhow::{Result, bail};
use idem::store::RecordStore;
use idem::{Ledger, Lookup, RequestId, State, Summary};

use crate::output::{self, Output, or_empty, time};
use crate::{arguments, words};

const MOST_SHOWN: usize = 20;

pub async fn run(
    ledger: &Ledger<impl RecordStore>,
    arguments::Lookup { owner, operation, key }: arguments::Lookup,
    output: &Output,
) -> Result<()> {
    let id = match operation {
        Some(operation) => RequestId::new(owner.scope(), operation, key)?,
        None => match &ledger.find(&owner.scope(), &key, None, usize::MAX).await?[..] {
            [only] => only.id.clone(),
            [] => bail!(
                "no request is recorded with this key there, though one may be on its way or have \
                 been forgotten; check --account and --user, or add --operation to tell which"
            ),
            several => {
                note_each(several, output);
                bail!(
                    "{} requests have this key; name one with --operation and --user",
                    several.len()
                )
            }
        },
    };
    show(ledger.lookup(&id).await?, output)
}

/// Says where the first few requests with one key stand.
pub fn note_each(requests: &[Summary], output: &Output) {
    requests.iter().take(MOST_SHOWN).for_each(|request| output.note(&sentence(request)));
}

fn sentence(Summary { id, state, reference, .. }: &Summary) -> String {
    let user = match id.user() {
        "" => "no --user".into(),
        user => format!("--user {user}"),
    };
    let reference = reference.as_ref().map(|it| format!(", as {it}")).unwrap_or_default();
    format!("This key is {state} under --operation {} and {user}{reference}.", id.operation())
}

pub fn show(found: Lookup, output: &Output) -> Result<()> {
    let (id, job, now) = (&found.id, found.job.as_ref(), found.read_at);
    let command = match found.state {
        State::Held => " See `idem resolve --help`.",
        State::NotRecorded => " See `idem void --help`.",
        _ => "",
    };
    let payload = job.and_then(|job| job.payload.as_ref()).or(found.payload.as_ref());
    let mut fields = vec![
        ("state", found.state.to_string()),
        ("meaning", found.meaning().into()),
        ("next", format!("{}{command}", found.advice())),
        ("account", id.account().into()),
        ("user", id.user().into()),
        ("operation", id.operation().into()),
        ("key", id.key().into()),
        ("reference", or_empty(found.reference.as_ref())),
        ("created", or_empty(found.created_at.map(time))),
        ("expires", or_empty(found.expires_at.map(time))),
        // Valid JSON has raw line breaks and tabs only between its tokens, so dropping them is
        // safe.
        ("result", or_empty(found.result.as_ref()).replace(['\n', '\r', '\t'], "")),
        ("payload", or_empty(payload)),
    ];
    if let Some(job) = job {
        fields.extend(job.history.iter().map(|step| ("step", words::step(step))));
        fields.extend([
            ("waits at", or_empty(job.waiting_step.as_ref())),
            ("reason", or_empty(job.reason)),
            ("note", or_empty(job.note.as_ref())),
            ("owner", or_empty(job.owner.as_ref())),
            ("lease", or_empty(words::lease(job))),
            ("fence", job.fence.to_string()),
            ("attempts", job.attempts.to_string()),
            ("version", or_empty((job.version > 0).then_some(job.version))),
        ]);
        fields.extend(job.resolutions.iter().map(|it| ("resolved", words::resolution(it))));
    }
    fields.extend(found.follow_ups.iter().map(|it| ("follow-up", words::follow_up(it, now))));
    output.answer(&found, &output::fields(fields))
}
