//! `jobs`, `resolve`, `cancel` and `resume`.

use anyhow::{Context, Result, ensure};
use idem::{Filter, Ledger, Lookup, RequestId, Resolution, State, store::HistoryStore};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::arguments::{Decision, Finding, Jobs, Resolve, Resume};
use crate::output::{Output, count, or_empty};
use crate::{lookup, paging, words};

pub async fn list(
    ledger: &Ledger<impl HistoryStore>,
    Jobs { which, state, paging }: Jobs,
    output: &Output,
) -> Result<()> {
    let after = paging.after.as_deref().map(|it| paging::position(it).context(paging::CURSOR));
    let (scope, after) = (which.within.scope(), after.transpose()?);
    let filter = state.into_iter().fold(which.filter(), Filter::state);
    let found =
        ledger.jobs_matching(scope.as_ref(), &filter, after.as_ref(), paging.rows()).await?;
    let header = [
        "ACCOUNT",
        "USER",
        "OPERATION",
        "KEY",
        "STATE",
        "REASON",
        "OWNER",
        "LEASE",
        "FENCE",
        "STEP",
        "NOTE",
    ];
    let cells = |Lookup { id, state, job, .. }: &Lookup| {
        let job = job.as_ref();
        let step = job.and_then(|job| job.waiting_step.as_ref().or(job.steps.last()));
        let is_in_doubt = job.is_some_and(|job| job.key_in_doubt.is_some());
        [
            id.account().into(),
            id.user().into(),
            id.operation().into(),
            id.key().into(),
            state.to_string(),
            or_empty(job.and_then(|job| job.reason)),
            or_empty(job.and_then(|job| job.owner.as_ref())),
            or_empty(job.and_then(words::lease)),
            or_empty(job.map(|job| job.fence)),
            or_empty(step) + if is_in_doubt { " (in doubt)" } else { "" },
            or_empty(
                job.map_or(Some("its handler ended its transaction"), |it| it.note.as_deref()),
            ),
        ]
    };
    paging.page("jobs", found, |last| paging::cursor(&last.id)).show(header, cells, output)
}

pub async fn resolve(
    ledger: &Ledger<impl HistoryStore>,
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
    let Decision { by, why } = &which.decision;
    ledger.acting_as(by, why).resolve(&held, resolution, by, why).await?;
    let now = ledger.lookup(&held.id).await;
    lookup::show(now.context("it was resolved, but cannot be shown")?, output)
}

pub async fn cancel(
    ledger: &Ledger<impl HistoryStore>,
    id: &RequestId,
    Decision { by, why }: Decision,
    output: &Output,
) -> Result<()> {
    let state = ledger.acting_as(&by, &why).cancel_job(id, &by, &why).await?;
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
    ledger: &Ledger<impl HistoryStore>,
    Resume { which, decision: Decision { by, why }, yes }: Resume,
    output: &Output,
) -> Result<()> {
    let (ledger, scope, filter) =
        (ledger.acting_as(&by, &why), which.within.scope(), which.filter());
    let jobs = ledger.resume_matching(scope.as_ref(), &filter.clone().dry_run(), &by, &why).await?;
    output
        .confirm(&format!("This resumes {} that ran out of attempts", count(jobs, "job")), yes)?;
    let resumed = ledger.resume_matching(scope.as_ref(), &filter, &by, &why).await?;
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
