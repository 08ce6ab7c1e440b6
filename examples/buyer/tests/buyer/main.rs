//! The buyer example, as a user runs it.

#[path = "../../../support/tests/support/harness.rs"]
mod harness;

use harness::{Db, failure, on_both_databases, run, table};

const BINARY: &str = env!("CARGO_BIN_EXE_example-buyer");

const STORY: [&str; 10] = [
    "attempt | answer | shop's orders | shop's keys",
    "PO-17, five filters | awaiting confirmation | 1 | 1",
    "a double click | awaiting confirmation | 1 | 1",
    "after the restart | awaiting confirmation | 1 | 1",
    "a worker sends it again | confirmed: /orders/1 | 1 | 1",
    "another click | confirmed: /orders/1 | 1 | 1",
    "PO-17, deliberately again | awaiting confirmation | 2 | 2",
    "after the restart | awaiting confirmation | 2 | 2",
    "a worker sends it again | needs reconciliation | 2 | 2",
    "another click | needs reconciliation | 2 | 2",
];

on_both_databases!(every_run_confirms_one_purchase_and_holds_the_other);

#[test]
fn the_default_run_names_the_order_in_doubt_and_leaves_no_files() {
    let output = run(&[]);
    assert_eq!(table(&output), STORY);
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains(r#"answered 410, with reference "order/2""#), "{printed}");
}

#[test]
fn a_database_that_cannot_be_opened_is_one_line_of_error() {
    assert!(failure(&run(&["--database", "missing/buyer.db"])).contains("open"));
}

async fn every_run_confirms_one_purchase_and_holds_the_other(db: Db) {
    assert_eq!(table(&db.run()), STORY);
    // As if that run had been killed: the next one has to leave its request alone.
    db.query(
        "UPDATE idem_requests SET state = 'running', due_from = created_at WHERE state = 'held'",
    )
    .await;
    assert_eq!(table(&db.run()), STORY);
    let rows = db.query("SELECT key, state FROM idem_requests ORDER BY account, key").await;
    assert_eq!(rows, ["PO-17#1 completed", "PO-17#2 running", "PO-17#1 completed", "PO-17#2 held"]);
}
