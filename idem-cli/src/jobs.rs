//! `jobs`, `resolve`, `cancel` and `resume`.

use anyhow::{Context, Result, ensure};
use idem::{Ledger, Lookup, RequestId, Resolution, State, store::JobStore};
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;

use crate::arguments::{Decision, Finding, Jobs, Resolve, Resume};
use crate::output::{Output, count};
use crate::shown::{job::Status, request::Heading};
use crate::{lookup, paging};

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    heading: Heading<'a>,
    /// A held request has none.
    job: Option<Status<'a>>,
}

pub async fn list(ledger: &Ledger<impl JobStore>, which: Jobs, output: &Output) -> Result<()> {
    let after = which.paging.after.as_deref();
    let after = after.map(|cursor| paging::position(cursor).context(paging::CURSOR));
    let limit = which.paging.limit as usize;
    let mut found = ledger.jobs(which.state, after.transpose()?.as_ref(), limit + 1).await?;
    let next = paging::cut(&mut found, limit).map(|last| paging::cursor(&last.id));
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
    let text = paging::text("No jobs.", header, cells, next.as_deref());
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
    ledger.resolve(&held, resolution, which.decision.by.trim(), which.decision.why.trim()).await?;
    let now = ledger.lookup(&held.id).await;
    lookup::show(now.context("it was resolved, but cannot be shown")?, output)
}

pub async fn cancel(
    ledger: &Ledger<impl JobStore>,
    id: &RequestId,
    Decision { by, why }: Decision,
    output: &Output,
) -> Result<()> {
    let state = ledger.cancel_job(id, by.trim(), why.trim()).await?;
    let now = ledger.lookup(id).await;
    lookup::show(now.context("it was cancelled, but cannot be shown")?, output)?;
    ensure!(
        state != State::Running,
        "the job will take no further step, but its owner has yet to stop; its next run fails it, \
         or completes it if it has no step left"
    );
    ensure!(
        state == State::Failed,
        "the job will take no further step, but is held, since its last may have happened; \
         find out, and run `idem resolve`"
    );
    Ok(())
}

pub async fn resume(
    ledger: &Ledger<impl JobStore>,
    Resume { operation, decision: Decision { by, why }, yes }: Resume,
    output: &Output,
) -> Result<()> {
    let jobs = count(ledger.resumable_jobs(&operation).await?, "job");
    output.confirm(&format!("This resumes {jobs} of {operation} that ran out of attempts"), yes)?;
    let resumed = ledger.resume_jobs(&operation, by.trim(), why.trim()).await?;
    let text = format!(
        "Resumed {}, for a worker to run. `idem jobs --state held` lists any that are left.",
        count(resumed, "job")
    );
    output.answer(&json!({ "resumed": resumed }), &text)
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
