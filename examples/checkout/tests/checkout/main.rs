//! The checkout example, as a user runs it.

#[path = "../../../purchase/tests/purchase/harness.rs"]
mod harness;

use harness::{Db, failure, run, table};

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

#[test]
fn every_run_tells_the_story_and_charges_each_order_once() {
    let db = Db::new();
    assert_eq!(table(&db.run()), story("B3", 0));
    assert_eq!(table(&db.run()), story("B3-2", 4));

    let paid = Vec::from_iter((1..=8).map(|order| format!("{order} {order}")));
    assert_eq!(db.query("SELECT id, charge FROM example_checkouts ORDER BY id"), paid);
    assert_eq!(db.query("SELECT order_id, id FROM example_charges ORDER BY id"), paid);
    assert_eq!(db.query("SELECT available FROM example_stock"), ["0", "0"]);
    assert_eq!(db.query("SELECT count(*), count(DISTINCT key) FROM example_calls"), ["10 8"]);
    let states = "SELECT state, count(*) FROM idem_requests GROUP BY state ORDER BY state";
    assert_eq!(db.query(states), ["completed 8", "failed 2"]);
}

#[test]
fn a_failed_run_says_why_and_the_next_leaves_its_job_alone() {
    let db = Db::new();
    db.query("CREATE TABLE example_calls (order_id BIGINT CONSTRAINT no_room CHECK (order_id > 1), key TEXT)");
    let output = db.run();
    assert!(failure(&output).contains("no_room"), "{output:?}");

    db.query("UPDATE idem_requests SET due_from = created_at");
    let abandoned = "SELECT * FROM idem_requests WHERE account = 'B3' AND state = 'running'";
    let before = db.query(abandoned);
    assert_eq!(before.len(), 1);

    assert_eq!(table(&db.run()).len(), story("B3-2", 0).len());
    assert_eq!(db.query(abandoned), before);
    assert_eq!(db.query("SELECT order_id FROM example_charges ORDER BY id"), ["2", "3", "4", "5"]);
}

#[test]
fn each_mistake_names_its_cause_and_never_a_password() {
    let url = "postgres://shop:s3cret@127.0.0.1/shop";
    for (arguments, cause) in [
        (&["--database", url][..], "path of a SQLite file"),
        (&["--database", "missing/host=127.0.0.1 password = s3cret"], "path of a SQLite file"),
        (&["--database=missing/shop:s3cret@127.0.0.1"], "path of a SQLite file"),
        (&["--database", "missing/shop.db"], "a folder that exists"),
        (&["--database", ""], "argument"),
        (&[url], "unexpected argument"),
    ] {
        let output = run(arguments);
        let message = failure(&output);
        assert!(message.contains(cause) && !message.contains("s3cret"), "{message}");
    }
}
