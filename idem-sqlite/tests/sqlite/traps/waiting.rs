//! Someone who only waits for the writer blocks nobody.

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn calls_that_are_not_polled_block_nobody_and_go_on_later() {
    let shop = new_shop().await;
    let writer = begin_order(&shop.ledger, "K0").await;
    // So many, that passing them over one at a time would use up the wait.
    let keys = Vec::from_iter((0..300).map(|n| format!("S{n}")));
    let mut sleepers = Vec::from_iter(keys.iter().map(|key| Box::pin(order(&shop.ledger, key))));
    assert!(sleepers.iter_mut().all(|sleeper| sleeper.now_or_never().is_none()));
    writer.commit(&()).await.unwrap();

    order(&shop.ledger.clone().with_wait(Duration::from_secs(10)), "K1").await.unwrap();
    assert_eq!(shop.rows(), (2, 2));
    sleepers.truncate(3);
    assert!(join_all(sleepers).await.iter().all(Result::is_ok));
    assert_eq!(shop.rows(), (5, 5));
}

#[tokio::test]
async fn a_call_that_waited_for_another_connection_and_is_not_polled_blocks_nobody() {
    let shop = new_shop().await;
    let other = open(&shop.path).await;
    for (round, ledger) in [(1, &shop.ledger), (2, &other)] {
        shop.sql("BEGIN IMMEDIATE");
        let key = format!("S{round}");
        let mut sleeper = pin!(order(&shop.ledger, &key));
        assert!(sleeper.as_mut().now_or_never().is_none());
        shop.sql("COMMIT");

        let ledger = ledger.clone().with_wait(Duration::from_secs(10));
        order(&ledger, &format!("K{round}")).await.unwrap();
        assert_eq!(shop.rows(), (2 * round - 1, 2 * round - 1));
        assert!(!sleeper.await.unwrap().replayed);
    }
    assert_eq!(shop.rows(), (4, 4));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_process_that_is_stopped_while_it_waits_blocks_nobody() {
    use std::io::{BufRead, BufReader};

    if let Some(path) = path_from_parent() {
        let ledger = open(&path).await;
        let mut waiting = pin!(order(&ledger, "S"));
        assert!(waiting.as_mut().now_or_never().is_none());
        // It has paused between tries once a thread of its own has slept this often.
        // The poller does not suit, since its own pauses would be counted.
        while most_sleeps() < 50 {
            tokio::task::yield_now().await;
        }
        eprintln!("waiting");
        return assert!(!waiting.await.unwrap().replayed);
    }
    let shop = new_shop().await;
    shop.sql("BEGIN IMMEDIATE");
    let mut child = this_test_again(&[], &shop.path).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines();
    assert_eq!(said.next().unwrap().unwrap(), "waiting");
    let id = child.id();
    let signal = |name| Command::new("sh").args(["-c", &format!("kill -{name} {id}")]).status();
    signal("STOP").unwrap();
    until("it has stopped", async || statuses(id).all(|it| it.contains("T (stopped)"))).await;
    shop.sql("COMMIT");

    let answer = order(&shop.ledger.clone().with_wait(Duration::ZERO), "K1").await;
    signal("CONT").unwrap();
    assert!(child.wait().unwrap().success());
    answer.unwrap();
    assert_eq!(shop.rows(), (2, 2));
}

#[cfg(target_os = "linux")]
fn statuses(process: u32) -> impl Iterator<Item = String> {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap();
    threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("status")).ok())
}

/// The most times that a thread has slept since the first call.
#[cfg(target_os = "linux")]
fn most_sleeps() -> u64 {
    static BEFORE: std::sync::OnceLock<u64> = std::sync::OnceLock::new();
    let sleeps = |status: String| {
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse().unwrap()
    };
    let most: u64 = statuses(std::process::id()).map(sleeps).max().unwrap();
    most.saturating_sub(*BEFORE.get_or_init(|| most))
}
