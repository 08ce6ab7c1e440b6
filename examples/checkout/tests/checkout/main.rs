//! The checkout example, as a user runs it.

#[path = "../../../support/tests/support/harness.rs"]
mod harness;

use harness::{Db, failure, on_both_databases, run, table};

const BINARY: &str = env!("CARGO_BIN_EXE_example-checkout");

on_both_databases!(
    every_run_tells_the_story_and_charges_each_order_once,
    a_failed_run_says_why_and_the_next_leaves_its_job_alone,
);

/// The table for this account, when `earlier` orders and charges were there before it.
fn story(b3: &str, earlier: i64) -> Vec<String> {
    let [k1, k2, k3, k4] = [1, 2, 3, 4].map(|n| format!("order {0}, charge {0}", earlier + n));
    let found = earlier + 4;
    let story = format!(
        "attempt | answer | reserved | calls | charges | confirmed
        {b3} K1, 5 of FILTER-5 | paid {k1} | 1 | 1 | 1 | 1
        {b3} K1, again | replayed {k1} | 1 | 1 | 1 | 1
        {b3} K2, crashing after the charge | running: charge in doubt | 2 | 2 | 2 | 1
        {b3} K2, again, at once | InProgress | 2 | 2 | 2 | 1
        {b3} K2, a worker takes over | completed: {k2} | 2 | 3 | 2 | 2
        {b3} K2, again | replayed {k2} | 2 | 3 | 2 | 2
        {b3} K3, crashing after the charge | running: charge in doubt | 3 | 4 | 3 | 2
        {b3} K3, a worker takes over | completed: {k3} | 3 | 4 | 3 | 3
        {b3} K4, crashing after the charge | running: charge in doubt | 4 | 5 | 4 | 3
        {b3} K4, a worker takes over | held: charge in doubt | 4 | 5 | 4 | 3
        {b3} K4, again | NeedsReconciliation | 4 | 5 | 4 | 3
        {b3} K4, support finds charge {found} | running: charge done | 4 | 5 | 4 | 3
        {b3} K4, a worker goes on | completed: {k4} | 4 | 5 | 4 | 4
        {b3} K4, again | replayed {k4} | 4 | 5 | 4 | 4
        {b3} K5, with the stock gone | JobFailed: out of stock | 4 | 5 | 4 | 4
        {b3} K5, again | JobFailed: out of stock | 4 | 5 | 4 | 4"
    );
    story.lines().map(|line| line.trim().to_owned()).collect()
}

#[test]
fn the_default_run_works_twice_and_leaves_no_files() {
    for _ in 0..2 {
        assert_eq!(table(&run(&[])), story("B3", 0));
    }
}

async fn every_run_tells_the_story_and_charges_each_order_once(db: Db) {
    assert_eq!(table(&db.run()), story("B3", 0));
    assert_eq!(table(&db.run()), story("B3-2", 4));

    let paid = Vec::from_iter((1..=8).map(|order| format!("{order} {order}")));
    assert_eq!(db.query("SELECT id, charge FROM example_checkouts ORDER BY id").await, paid);
    assert_eq!(db.query("SELECT order_id, id FROM example_charges ORDER BY id").await, paid);
    assert_eq!(db.query("SELECT available FROM example_stock").await, ["0", "0"]);
    assert_eq!(db.query("SELECT count(*), count(DISTINCT key) FROM example_calls").await, ["10 8"]);
    let states = "SELECT state, count(*) FROM idem_requests GROUP BY state ORDER BY state";
    assert_eq!(db.query(states).await, ["completed 8", "failed 2"]);
}

async fn a_failed_run_says_why_and_the_next_leaves_its_job_alone(db: Db) {
    db.query("CREATE TABLE example_calls (order_id BIGINT CONSTRAINT no_room CHECK (order_id > 1), key TEXT)").await;
    let output = db.run();
    assert!(failure(&output).contains("no_room"), "{output:?}");

    db.query("UPDATE idem_requests SET due_from = created_at").await;
    let abandoned = "SELECT * FROM idem_requests WHERE account = 'B3' AND state = 'running'";
    let before = db.query(abandoned).await;
    assert_eq!(before.len(), 1);

    assert_eq!(table(&db.run()).len(), story("B3-2", 0).len());
    assert_eq!(db.query(abandoned).await, before);
    assert_eq!(
        db.query("SELECT order_id FROM example_charges ORDER BY id").await,
        ["2", "3", "4", "5"]
    );
}
