//! `jobs` and `resolve`.

use anyhow::{Context, Result, ensure};
use idem::{JobStatus, Ledger, Lookup, Resolution, State, store::JobStore};
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;

use crate::arguments::{Finding, Jobs, Resolve};
use crate::listing;
use crate::lookup::{self, Heading};
use crate::output::{self, Output};

#[derive(Serialize)]
pub struct Status<'a> {
    owner: Option<&'a str>,
    due_at: Option<String>,
    fence: u64,
    attempts: u32,
    steps: &'a [String],
    key_in_doubt: Option<&'a str>,
    note: Option<&'a str>,
    resolutions: Vec<Decision<'a>>,
}

#[derive(Serialize)]
struct Decision<'a> {
    action: &'a str,
    step: Option<&'a str>,
    by: &'a str,
    why: &'a str,
    at: String,
}

impl<'a> Status<'a> {
    pub fn new(job: &'a JobStatus) -> Self {
        let resolutions = job.resolutions.iter().map(|resolved| Decision {
            action: &resolved.action,
            step: resolved.step.as_deref(),
            by: &resolved.by,
            why: &resolved.why,
            at: output::time(resolved.at),
        });
        Self {
            owner: job.owner.as_deref(),
            due_at: job.due_at.map(output::time),
            fence: job.fence,
            attempts: job.attempts,
            steps: &job.steps,
            key_in_doubt: job.key_in_doubt.as_deref(),
            note: job.note.as_deref(),
            resolutions: resolutions.collect(),
        }
    }

    /// Its lines in a lookup.
    pub fn text(&self) -> String {
        let steps = Some(self.steps.join(", ")).filter(|steps| !steps.is_empty());
        let doubt = self.steps.last().zip(self.key_in_doubt);
        let doubt = doubt.map(|(step, key)| format!("{step}, under the key {key}"));
        let mut text = output::fields([
            ("owner", self.owner),
            ("lease", self.lease().as_deref()),
            ("fence", Some(&self.fence.to_string())),
            ("attempts", Some(&self.attempts.to_string())),
            ("steps", steps.as_deref()),
            ("in doubt", doubt.as_deref()),
            ("note", self.note),
        ]);
        for Decision { action, step, by, why, at } in &self.resolutions {
            let step = step.map(|step| format!(" at step {step}")).unwrap_or_default();
            let line = format!("{action}{step}, by {by}, {at}: {why}");
            text += &output::fields([("resolved", Some(line.as_str()))]);
        }
        text
    }

    fn lease(&self) -> Option<String> {
        let kind = if self.owner.is_some() { "until" } else { "free from" };
        self.due_at.as_ref().map(|due| format!("{kind} {due}"))
    }
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    heading: Heading<'a>,
    /// A held request has none.
    job: Option<Status<'a>>,
}

pub async fn list(ledger: &Ledger<impl JobStore>, which: Jobs, output: &Output) -> Result<()> {
    let after = which.paging.after.as_deref();
    let after = after.map(|cursor| listing::position(cursor).context(listing::CURSOR));
    let limit = which.paging.limit as usize;
    let mut found = ledger.jobs(which.state, after.transpose()?.as_ref(), limit + 1).await?;
    let next = listing::cut(&mut found, limit).map(|last| listing::cursor(&last.id));
    let rows = Vec::from_iter(found.iter().map(row));
    let header = [
        "ACCOUNT",
        "USER",
        "OPERATION",
        "KEY",
        "STATE",
        "OWNER",
        "LEASE",
        "FENCE",
        "LAST STEP",
        "NOTE",
    ];
    let cells = rows.iter().map(|Row { heading, job }| {
        let job = job.as_ref();
        let doubt =
            if job.is_some_and(|job| job.key_in_doubt.is_some()) { " (in doubt)" } else { "" };
        [
            Some(heading.account),
            heading.user,
            Some(heading.operation),
            Some(heading.key),
            Some(heading.state),
            job.and_then(|job| job.owner),
            job.and_then(Status::lease).as_deref(),
            job.map(|job| job.fence.to_string()).as_deref(),
            job.and_then(|job| job.steps.last()).map(|step| format!("{step}{doubt}")).as_deref(),
            job.map_or(Some("its handler ended its transaction"), |job| job.note),
        ]
        .map(|cell| cell.unwrap_or("-").to_owned())
    });
    let text = listing::text("No jobs.", header, cells, next.as_deref());
    output.answer(&json!({ "jobs": rows, "next": next }), &text)
}

fn row(found: &Lookup) -> Row<'_> {
    Row { heading: Heading::of(found), job: found.job.as_ref().map(Status::new) }
}

pub async fn resolve(
    ledger: &Ledger<impl JobStore>,
    which: Resolve,
    output: &Output,
) -> Result<()> {
    let resolution = resolution(which.finding)?;
    let held = ledger.lookup(&which.request.id()?).await?;
    ensure!(
        held.state == State::Held,
        "only what is held can be resolved, and this request is {}; `idem jobs --state held` lists them",
        held.state
    );
    if let Some((seen, job)) = which.fence.zip(held.job.as_ref()) {
        ensure!(
            seen == job.fence,
            "the job's fence is {}, not {seen}, so nothing was changed; look it up again",
            job.fence
        );
    }
    ledger.resolve(&held, resolution, which.by.trim(), which.why.trim()).await?;
    let now = ledger.lookup(&held.id).await;
    lookup::show(now.context("it was resolved, but cannot be shown")?, output)
}

fn resolution(finding: Finding) -> Result<Resolution> {
    Ok(match finding {
        Finding { happened: Some(json), .. } => {
            // `"$(cat file)"` passes on an editor's byte-order mark.
            let json = json.trim_start_matches('\u{feff}').trim();
            serde_json::from_str::<IgnoredAny>(json).context(
                r#"--happened takes the step's result as JSON, where text is written '"like this"'"#,
            )?;
            Resolution::Happened(json.into())
        }
        Finding { did_not_happen: true, .. } => Resolution::DidNotHappen,
        Finding { fail: true, .. } => Resolution::Fail,
        Finding { .. } => Resolution::Resume,
    })
}
