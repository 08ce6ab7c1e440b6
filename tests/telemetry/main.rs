//! What requests, relays and workers tell `tracing` and `metrics`, and what they keep from them.

mod background;
mod capture;
mod modes;

use std::time::Duration;

use anyhow::{Result, bail};
use idem::store::IdempotencyStore;
use idem::{Begin, Error, Ledger, Outcome, RequestId, Scope};
use idem_test_servers::{Fault, Proxy};
use idem_test_shop::{AnyShop, postgres};

const PAYLOAD: &str = "secret payload";
const RESULT: &str = "secret result";
const WAIT: Duration = Duration::from_millis(50);

// One test, since the recorder and the subscriber belong to the whole process.
#[tokio::test]
async fn each_attempt_reports_its_outcome_once_and_none_of_its_contents() -> Result<()> {
    let (sqlite, _on_sqlite) = AnyShop::on_sqlite().await;
    let on_postgres = postgres::Shop::new().await;
    let proxy = Proxy::start(on_postgres.url()).await;
    let postgres = postgres::store(proxy.url(), 4);
    capture::install();

    background::relay_on(sqlite.clone()).await?;
    background::relay_on(postgres.clone()).await?;
    background::worker_on(sqlite.clone()).await?;
    background::worker_on(postgres.clone()).await?;
    modes::joined_on(postgres.clone()).await?;
    modes::batches_on(postgres.clone()).await?;
    modes::batches_on(sqlite.clone()).await?;
    outcomes_on(sqlite).await?;
    outcomes_on(postgres.clone()).await?;

    proxy.arm(b"COMMIT\0", Fault::CutAfter);
    let lost = order(&Ledger::new(postgres), "lost").await;
    assert!(matches!(lost, Err(Error::CommitUnknown { .. })), "{lost:?}");
    reported("lost", "commit_unknown", Claimed::Yes);
    Ok(())
}

async fn outcomes_on(store: impl IdempotencyStore) -> Result<()> {
    let ledger = Ledger::new(store).with_payload_kept("create_order");

    order(&ledger, "first").await?;
    reported("first", "created", Claimed::Yes);
    order(&ledger, "first").await?;
    reported("first", "replayed", Claimed::No);
    ledger.begin::<_, String>(&id("first"), "secret change").await.err().unwrap();
    reported("first", "mismatch", Claimed::No);

    let Begin::First(first) = ledger.begin::<_, String>(&id("slow"), PAYLOAD).await? else {
        bail!("a new key was replayed");
    };
    order(&ledger.clone().with_wait(WAIT), "slow").await.unwrap_err();
    let duplicate = reported("slow", "in_progress", Claimed::No);
    drop(first);
    let first = reported("slow", "abandoned", Claimed::Yes);
    // The first attempt had its claim for all of the duplicate's wait.
    assert!(WAIT.as_secs_f64() <= duplicate.waited && duplicate.waited <= first.claimed);

    let failing = async |_: &mut _| -> Result<String> { bail!("secret failure") };
    ledger.execute(&id("failing"), PAYLOAD, failing).await.unwrap_err();
    reported("failing", "handler_error", Claimed::Yes);

    order(&ledger.clone().with_retention(Duration::ZERO), "late").await?;
    reported("late", "created", Claimed::Yes);
    order(&ledger, "late").await.unwrap_err();
    reported("late", "expired", Claimed::No);

    ledger.void(&id("unwanted")).await?;
    ledger.lookup(&id("first")).await?;
    assert_eq!(capture::take(), (vec![], String::new()), "support's calls are not attempts");
    order(&ledger, "unwanted").await.unwrap_err();
    reported("unwanted", "voided", Claimed::No);

    let talking = async |_: &mut _| {
        tracing::info!("hello");
        anyhow::Ok(())
    };
    ledger.execute(&id("talking"), PAYLOAD, talking).await?;
    let (_, log) = capture::take();
    let event = log.lines().find(|line| line.ends_with("hello")).unwrap();
    assert!(event.contains("idem.request{") && event.contains("key=\"talking\""), "{event}");
    Ok(())
}

fn id(key: &str) -> RequestId {
    RequestId::new(Scope::user("A7", "u12"), "create_order", key).unwrap()
}

async fn order(
    ledger: &Ledger<impl IdempotencyStore>,
    key: &str,
) -> Result<Outcome<String>, Error> {
    ledger.execute(&id(key), PAYLOAD, async |_| Ok(RESULT.to_owned())).await
}

/// Whether the attempt had the claim, and so reports `idem_hold_seconds`.
#[derive(PartialEq)]
enum Claimed {
    Yes,
    No,
}

struct Seconds {
    waited: f64,
    claimed: f64,
}

/// Checks all that was emitted since the last call. It compares whole lines and whole sets of
/// labels, so a payload or an id that got in would fail it in any encoding.
#[track_caller]
fn reported(key: &str, outcome: &str, claimed: Claimed) -> Seconds {
    let (samples, log) = capture::take();
    let fields = format!(
        r#"operation="create_order" account="A7" user="u12" key="{key}" outcome="{outcome}""#
    );
    // The pool reports a cut connection by itself.
    let cut = "WARN deadpool.postgres: Connection error";
    let lines: Vec<_> = log.lines().map(str::trim).filter(|line| !line.starts_with(cut)).collect();
    assert_eq!(
        lines,
        [format!("INFO idem.request{{{fields}}}: idem_core::ledger::telemetry: close")]
    );

    let series = |name| format!("{name} operation=create_order outcome={outcome}");
    let mut expected = vec![series("idem_requests_total"), series("idem_wait_seconds")];
    if claimed == Claimed::Yes {
        expected.insert(0, series("idem_hold_seconds"));
    }
    let (names, values): (Vec<_>, Vec<_>) = samples.into_iter().unzip();
    assert_eq!(names, expected);
    match values[..] {
        [claimed, 1.0, waited] => Seconds { waited, claimed },
        [1.0, waited] => Seconds { waited, claimed: 0.0 },
        _ => panic!("not counted once: {values:?}"),
    }
}
