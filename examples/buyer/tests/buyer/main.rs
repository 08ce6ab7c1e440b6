//! The buyer example, as a user runs it.

#[path = "../../../purchase/tests/purchase/harness.rs"]
mod harness;

use harness::{Db, failure, run, table};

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

#[test]
fn the_default_run_names_the_order_in_doubt_and_leaves_no_files() {
    let output = run(&[]);
    assert_eq!(table(&output), STORY);
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains(r#"answered 410, with reference "order/2""#), "{printed}");
}

#[test]
fn every_run_confirms_one_purchase_and_holds_the_other() {
    let db = Db::new();
    assert_eq!(table(&db.run()), STORY);
    // As if that run had been killed: the next one has to leave its request alone.
    db.query(
        "UPDATE idem_requests SET state = 'running', due_from = created_at WHERE state = 'held'",
    );
    assert_eq!(table(&db.run()), STORY);
    let rows = db.query("SELECT key, state FROM idem_requests ORDER BY account, key");
    assert_eq!(rows, ["PO-17#1 completed", "PO-17#2 running", "PO-17#1 completed", "PO-17#2 held"]);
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
