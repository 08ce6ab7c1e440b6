//! `jobs` and `resolve`, and jobs in the other commands.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use idem::store::JobStore;
use idem::{Error, Job, JobError, Ledger, RequestId, Scope, Steps};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::cli::{Cli, Order, Store};
use crate::run::Run;

on_both!(
    a_held_request_is_listed_and_settled_or_released,
    a_held_job_shows_its_payload_its_steps_and_its_reason,
    one_filter_lists_failed_jobs_and_resumes_held_ones,
    unfinished_jobs_are_listed_with_owner_lease_and_last_step,
    each_resolution_is_stored_and_the_job_acts_on_it,
    a_wrong_resolution_changes_nothing_and_a_wrong_result_can_be_corrected,
    erase_counts_failed_jobs_and_says_which_jobs_it_left,
    a_note_cannot_command_a_terminal,
    cancel_fails_a_job_or_holds_its_call_and_says_which,
    resume_counts_first_and_takes_only_jobs_that_ran_out_of_attempts,
);

/// What the provider does when the job calls it.
#[derive(Clone, Copy)]
enum Provider {
    Charges,
    Refuses,
    Unreachable,
    NotReady,
    Breaks(&'static str),
    /// The job's process dies meanwhile.
    Hangs,
}

/// One attempt at the job `pay`. Its result is the charge.
async fn pay(cli: &Cli, key: &str, provider: Provider) -> Result<i64, &'static str> {
    match &cli.store {
        Store::Sqlite(store) => pay_on(store.clone(), key, provider).await,
        Store::Postgres(store) => pay_on(store.clone(), key, provider).await,
    }
}

async fn pay_on<S: JobStore>(store: S, key: &str, provider: Provider) -> Result<i64, &'static str> {
    let hung = Arc::new(Notify::new());
    let signal = hung.clone();
    let job = Job::new("pay", move |mut steps: Steps<S>, _: String| {
        let signal = signal.clone();
        async move {
            steps.local("reserve", async |_| Ok(())).await?;
            let charge = steps.remote("charge", |_| async move {
                match provider {
                    Provider::Charges => Ok(7),
                    Provider::Refuses => Err(JobError::fail("declined")),
                    Provider::Unreachable => Err(JobError::not_sent("no route")),
                    Provider::NotReady => Err(JobError::not_yet(Duration::from_secs(3600))),
                    Provider::Breaks(how) => Err(how.into()),
                    Provider::Hangs => {
                        signal.notify_one();
                        std::future::pending().await
                    }
                }
            });
            charge.await
        }
    });
    let job = job.with_attempts(1);
    let (ledger, payload) = (Ledger::new(store), "secret card".to_owned());
    let id = RequestId::new(Scope::account("A7"), "pay", key).unwrap();
    tokio::select! {
        ran = ledger.run_job(&job, &id, &payload) => {
            ran.as_ref().map(|outcome| outcome.value).map_err(Error::code)
        }
        () = hung.notified() => Err("crashed"),
    }
}

async fn pay_until_held(cli: &Cli, key: &str) {
    assert_eq!(pay(cli, key, Provider::Breaks("timed out")).await, Err("needs_reconciliation"));
}

fn lookup(cli: &Cli, key: &str) -> Command {
    cli.idem(&format!("lookup --account A7 --operation pay {key}"))
}

fn resolve(cli: &Cli, rest: &str) -> Command {
    let mut command = cli.idem(&format!("resolve --account A7 --operation pay {rest}"));
    command.args(["--by", "on call", "--why", "read the statement\r\n"]);
    command
}

fn keys(page: &Value) -> Vec<&str> {
    page["jobs"].as_array().unwrap().iter().map(|row| row["key"].as_str().unwrap()).collect()
}

async fn unfinished_jobs_are_listed_with_owner_lease_and_last_step(cli: Cli) {
    assert_eq!(cli.idem("jobs").text(), "No jobs.\n");
    assert_eq!(pay(&cli, "J1", Provider::Hangs).await, Err("crashed"));
    pay_until_held(&cli, "J2").await;
    assert_eq!(pay(&cli, "J3", Provider::Charges).await, Ok(7));

    let page = cli.idem("jobs --json").json();
    assert_eq!(keys(&page), ["J1", "J2"]);
    let [running, held] = [0, 1].map(|row| &page["jobs"][row]["job"]);
    let [owner, due] = ["owner", "due_at"].map(|name| running[name].as_str().unwrap());
    assert!(owner.ends_with(&format!(":{}", std::process::id())), "{owner}");
    assert!(due > page["jobs"][0]["created_at"].as_str().unwrap());
    assert_eq!([&held["owner"], &held["due_at"]], [&Value::Null; 2]);
    assert_eq!(held["steps"], json!(["reserve", "charge"]));
    assert_eq!(&lookup(&cli, "J2 --json").json()["job"], held);

    let table = cli.idem("jobs").text();
    for part in [owner, &format!("until {due}"), "charge (in doubt)", "timed out"] {
        assert!(table.contains(part) && !table.contains("secret"), "{table}");
    }

    assert_eq!(keys(&cli.idem("jobs --state held --json").json()), ["J2"]);
    let first = cli.idem("jobs --limit 1 --json").json();
    let after = first["next"].as_str().unwrap();
    let last = cli.idem(&format!("jobs --limit 1 --after {after} --json")).json();
    assert_eq!((keys(&first), keys(&last), &last["next"]), (vec!["J1"], vec!["J2"], &Value::Null));
    cli.idem("jobs --after J1").refusal("cursor");
    cli.idem("jobs --state completed").refusal("running, held");
    assert_eq!(cli.rows().await, ["J1 running", "J2 held", "J3 completed+"]);
}

async fn each_resolution_is_stored_and_the_job_acts_on_it(cli: Cli) {
    for (key, option, action, state, then) in [
        ("J1", "--happened -41", "happened", "running", Ok(-41)),
        ("J2", "--did-not-happen", "did_not_happen", "running", Ok(7)),
        ("J3", "--resume", "resume", "running", Err("needs_reconciliation")),
        ("J4", "--fail", "fail", "failed", Err("job_failed")),
    ] {
        pay_until_held(&cli, key).await;
        let now = resolve(&cli, &format!("{key} {option} --json")).json();
        let at = &now["job"]["resolutions"][0]["at"];
        humantime::parse_rfc3339(at.as_str().unwrap()).unwrap();
        let stored = json!([
            { "action": action, "step": "charge", "by": "on call", "why": "read the statement", "at": at }
        ]);
        assert_eq!([&now["state"], &now["job"]["resolutions"]], [&json!(state), &stored]);
        assert_eq!(pay(&cli, key, Provider::Charges).await, then);
        assert!(lookup(&cli, key).text().contains(&format!("{action} at step charge, by on call")));
    }
    assert_eq!(cli.rows().await, ["J1 completed+", "J2 completed+", "J3 held", "J4 failed"]);
}

async fn a_wrong_resolution_changes_nothing_and_a_wrong_result_can_be_corrected(cli: Cli) {
    pay_until_held(&cli, "J1").await;
    assert_eq!(pay(&cli, "J2", Provider::Hangs).await, Err("crashed"));
    let seen = lookup(&cli, "J1 --json").json();
    for (rest, cause) in [
        ("J1", "--did-not-happen"),
        ("J1 --resume --fail", "cannot be used with"),
        ("J1 --happened ch_1", "as JSON"),
        ("J1 --happened --fail", "value is required"),
        ("J2 --fail", "this request is running"),
        ("J9 --fail", "this request is not_recorded"),
    ] {
        resolve(&cli, rest).refusal(cause);
    }
    let fail = "resolve --account A7 --operation pay J1 --fail";
    cli.idem(&format!("{fail} --by me")).refusal("--why");
    cli.idem(&format!("{fail} --by me --why")).arg(" ").refusal("reason is not valid");
    assert_eq!(lookup(&cli, "J1 --json").json(), seen);

    let fence = &seen["job"]["fence"];
    resolve(&cli, &format!("J1 --fence {fence} --happened \"text\"")).text();
    assert_eq!(pay(&cli, "J1", Provider::Charges).await, Err("needs_reconciliation"));
    resolve(&cli, &format!("J1 --fence {fence} --fail")).refusal("look it up again");
    resolve(&cli, "J1 --happened \u{feff}41\r\n").text();
    assert_eq!(pay(&cli, "J1", Provider::Charges).await, Ok(41));
    assert_eq!(cli.rows().await, ["J1 completed+", "J2 running"]);
}

async fn erase_counts_failed_jobs_and_says_which_jobs_it_left(cli: Cli) {
    pay_until_held(&cli, "J1").await;
    assert_eq!(pay(&cli, "J2", Provider::Refuses).await, Err("job_failed"));
    cli.place([Order::new("K1")]).await;
    cli.idem("erase --account A7 --operation pay J2").refusal("erases 1 result");
    cli.idem("erase --account A7").refusal("erases 2 results. It leaves 1 unfinished job");
    assert_eq!(
        cli.idem("erase --account A7 --yes --json").json(),
        json!({
            "erased": 2, "unfinished_jobs": 1, "unsettled_follow_ups": 0, "dropped_follow_ups": 0,
            "leased_follow_ups": 0,
        })
    );
    let text = cli.idem("erase --account A7 --operation pay J1 --yes").text();
    assert!(text.contains("Erased 0") && text.contains("Left 1 unfinished job"), "{text}");
    // A tombstone does not say how its job ended.
    assert!(lookup(&cli, "J2").text().contains("or was a job that failed"));
    assert_eq!(cli.rows().await, ["J1 held", "J2 expired", "K1 expired"]);
}

async fn a_note_cannot_command_a_terminal(cli: Cli) {
    pay(&cli, "J1", Provider::Breaks("\x1b[2J\u{202e}x")).await.unwrap_err();
    let mut resolve =
        cli.idem("resolve --account A7 --operation pay J1 --resume --by \u{202e}x --why \u{2066}");
    for command in
        [&mut cli.idem("jobs"), &mut cli.idem("jobs --json"), &mut lookup(&cli, "J1"), &mut resolve]
    {
        let text = command.text();
        let plain = text.chars().all(|c| matches!(c, ' '..='~' | '\n'));
        assert!(plain && text.contains("\\u202ex"), "{text:?}");
    }
}

async fn a_held_request_is_listed_and_settled_or_released(cli: Cli) {
    cli.place(["K1", "K2"].map(crate::cli::Order::new)).await;
    cli.shop.sql("UPDATE idem_requests SET state = 'held', result = NULL").await;
    assert!(cli.idem("jobs").text().contains("ended its transaction"));
    assert!(!cli.idem("void --account A7 --operation buy K1").finish().status.success());

    let resolve = |rest: &str| {
        cli.idem(&format!("resolve --account A7 --operation buy --by me --why seen --json {rest}"))
    };
    resolve("K1 --resume").refusal("whether it happened");
    assert_eq!(resolve("K1 --happened 17").json()["result"], 17);
    assert_eq!(resolve("K2 --did-not-happen").json()["state"], "not_recorded");
    assert_eq!(cli.rows().await, ["K1 completed+"]);
}

async fn cancel_fails_a_job_or_holds_its_call_and_says_which(cli: Cli) {
    let cancel = |rest: &str| {
        cli.idem(&format!("cancel --account A7 --operation pay --by ana --why fraud {rest}"))
    };
    assert_eq!(pay(&cli, "J1", Provider::NotReady).await, Err("job_interrupted"));
    let now = cancel("--yes J1 --json").json();
    assert_eq!([&now["state"], &now["job"]["steps"]], [&json!("failed"), &json!(["reserve"])]);
    assert_eq!(cancel("J1 --json").json(), now);
    assert!(lookup(&cli, "J1").text().contains("cancelled by ana: fraud"));
    assert_eq!(pay(&cli, "J1", Provider::Charges).await, Err("job_failed"));

    assert_eq!(pay(&cli, "J2", Provider::Hangs).await, Err("crashed"));
    let ended = cancel("J2 --json").finish();
    let held: Value = serde_json::from_slice(&ended.stdout).unwrap();
    assert_eq!((held["state"].as_str(), ended.status.code()), (Some("held"), Some(1)));
    assert_eq!(held["job"]["cancelled"], true);
    resolve(&cli, "J2 --resume").refusal("it was cancelled");
    assert_eq!(resolve(&cli, "J2 --did-not-happen --json").json()["state"], "failed");

    assert_eq!(pay(&cli, "J3", Provider::Charges).await, Ok(7));
    cancel("J3").refusal("already completed");
    cancel("J9").refusal("nothing is recorded");
    cli.idem("cancel --account A7 --operation pay J3 --by ana").refusal("--why");
    assert_eq!(cli.rows().await, ["J1 failed", "J2 failed", "J3 completed+"]);
}

async fn resume_counts_first_and_takes_only_jobs_that_ran_out_of_attempts(cli: Cli) {
    for key in ["J1", "J2"] {
        assert_eq!(pay(&cli, key, Provider::Unreachable).await, Err("needs_reconciliation"));
    }
    pay_until_held(&cli, "J3").await;
    let resume = |rest: &str| cli.idem(&format!("resume --by ana --why mended --operation {rest}"));
    resume("pay").refusal("resumes 2 jobs");
    assert_eq!(resume("buy --yes --json").json(), json!({ "resumed": 0 }));
    assert_eq!(cli.rows().await, ["J1 held", "J2 held", "J3 held"]);

    assert_eq!(resume("pay --yes --json").json(), json!({ "resumed": 2 }));
    assert!(resume("pay --yes").text().contains("Resumed 0 jobs"));
    assert_eq!(pay(&cli, "J1", Provider::Charges).await, Ok(7));
    assert!(lookup(&cli, "J2").text().contains("resume at step charge, by ana"));
    assert_eq!(cli.rows().await, ["J1 completed+", "J2 running", "J3 held"]);
}

async fn a_held_job_shows_its_payload_its_steps_and_its_reason(cli: Cli) {
    pay_until_held(&cli, "J1").await;
    let job = &lookup(&cli, "J1 --json").json()["job"];
    assert_eq!(
        [&job["payload"], &job["reason"], &job["waiting_step"]],
        ["secret card", "in_doubt", "charge"]
    );
    let [reserved, called, key] =
        [&job["history"][0]["finished_at"], &job["history"][1]["begun_at"], &job["key_in_doubt"]]
            .map(|value| value.as_str().unwrap());
    let text = lookup(&cli, "J1").text();
    for part in [
        "payload    \"secret card\"",
        &format!("step       reserve: finished {reserved}, result null"),
        &format!("step       charge: in doubt since {called}, under the key {key}"),
        "waits at   charge",
        "reason     in_doubt",
        "idem resolve",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }

    // Nor is a call that never went out among the finished.
    pay(&cli, "J2", Provider::Unreachable).await.unwrap_err();
    let text = lookup(&cli, "J2").text();
    assert!(
        text.contains("charge: has not happened") && text.contains("out_of_attempts"),
        "{text}"
    );
}

async fn one_filter_lists_failed_jobs_and_resumes_held_ones(cli: Cli) {
    pay(&cli, "J1", Provider::Refuses).await.unwrap_err();
    for key in ["J2", "J3"] {
        pay(&cli, key, Provider::Unreachable).await.unwrap_err();
    }
    for (filter, expected) in [
        ("--state failed --operation pay", &["J1"][..]),
        ("--state failed --operation buy", &[]),
        ("--account A7", &["J2", "J3"]),
        ("--account B1", &[]),
    ] {
        assert_eq!(keys(&cli.idem(&format!("jobs --json {filter}")).json()), expected, "{filter}");
    }
    assert!(cli.idem("jobs --state failed").text().contains("declined"));

    cli.idem("cancel --account A7 --operation pay J3 --why fraud").text();
    for (account, resumed) in [("B1", 0), ("A7", 1)] {
        let resume = format!("resume --account {account} --why mended --yes --json");
        assert_eq!(cli.idem(&resume).json()["resumed"], resumed);
    }
    pay_until_held(&cli, "J4").await;
    resolve(&cli, "J4 --fail").text();
    assert_eq!(cli.rows().await, ["J1 failed", "J2 running", "J3 failed", "J4 failed"]);
    assert_eq!(cli.actions(""), ["fail 1", "resume 1", "resume 0", "cancel 1"]);
}
