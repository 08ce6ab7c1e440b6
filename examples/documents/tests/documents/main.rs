//! The documents example, as a user runs it.

#[path = "../../../purchase/tests/purchase/harness.rs"]
mod harness;

use harness::{Db, failure, run, table};

fn story(c1: &str, c2: &str) -> Vec<String> {
    let story = format!(
        "attempt | answer | edits | events | follow-ups | receipts
        {c1}/u1 K1, amend D1 v1 | saved D1 v2, quantity 5 | 1 | 1 | 1 | 1
        {c1}/u1 K1, other action | PayloadMismatch (request_key_reused) | 1 | 1 | 1 | 1
        {c1}/u1 K1, other document | PayloadMismatch (request_key_reused) | 1 | 1 | 1 | 1
        {c1}/u1 K1, other version | PayloadMismatch (request_key_reused) | 1 | 1 | 1 | 1
        {c1}/u1 K1, other reason | PayloadMismatch (request_key_reused) | 1 | 1 | 1 | 1
        {c1}/u1 K1, other quantity | PayloadMismatch (request_key_reused) | 1 | 1 | 1 | 1
        {c1}/u1 K1, again, expecting v1 | replayed D1 v2, quantity 5 | 1 | 1 | 1 | 1
        {c1}/u1 K2, failing | error: failed after three writes | 1 | 1 | 1 | 1
        {c1}/u1 K2, again | saved D1 v3, quantity 7 | 2 | 2 | 2 | 2
        {c1}/u1 K3, holding the key | saved D1 v4, quantity 8 | 3 | 3 | 3 | 3
        {c1}/u1 K3, waiting for it | replayed D1 v4, quantity 8 | 3 | 3 | 3 | 3
        {c1}/u1 K1, again | replayed D1 v2, quantity 5 | 3 | 3 | 3 | 3
        a plain read | D1 v4, quantity 8 | 3 | 3 | 3 | 3
        {c1}/u1 K4, expecting v1 | error: version conflict | 3 | 3 | 3 | 3
        {c1}/u1 K4, expecting v4 | saved D1 v5, quantity 9 | 4 | 4 | 4 | 4
        {c1}/u2 K1, the same change | error: version conflict | 4 | 4 | 4 | 4
        {c1}/u2 K1, their own change | saved D1 v6, quantity 10 | 5 | 5 | 5 | 5
        {c2}/u1 K1, their own D1 | saved D1 v2, quantity 3 | 6 | 6 | 6 | 6
        {c1}/u1 K1, again | error: access denied | 6 | 6 | 6 | 6
        a relay runs | 6 notices sent | 6 | 6 | 6 | 6"
    );
    story.lines().map(|line| line.trim().to_owned()).collect()
}

/// What one company has stored: its documents, events, notices, receipts and members.
fn stored(db: &Db, company: &str) -> Vec<String> {
    let mut tables = Vec::new();
    for select in [
        "SELECT document, version, quantity FROM example_documents WHERE company",
        "SELECT version, author, action, reason FROM example_events WHERE company",
        "SELECT document, version FROM example_notices WHERE company",
        "SELECT user_id, key FROM idem_requests WHERE account",
        "SELECT name FROM example_members WHERE company",
    ] {
        let mut rows = db.query(&format!("{select} = '{company}'"));
        rows.sort();
        tables.push(rows.join(", "));
    }
    tables
}

#[test]
fn the_default_run_works_twice_and_leaves_no_files() {
    for _ in 0..2 {
        assert_eq!(table(&run(&[])), story("C1", "C2"));
    }
}

#[test]
fn every_run_tells_the_story_and_leaves_the_rows_that_it_shows() {
    let db = Db::new();
    let runs = [("C1", "C2"), ("C1-2", "C2-2")];
    for (c1, c2) in runs {
        assert_eq!(table(&db.run()), story(c1, c2));
    }
    for (c1, c2) in runs {
        let expected = [
            "D1 6 10",
            "2 u1 amend recount, 3 u1 amend recount, 4 u1 amend recount, 5 u1 amend recount, 6 u2 amend recount",
            "D1 2, D1 3, D1 4, D1 5, D1 6",
            "u1 K1, u1 K2, u1 K3, u1 K4, u2 K1",
            "u2",
        ];
        assert_eq!(stored(&db, c1), expected);
        assert_eq!(stored(&db, c2), ["D1 2 3", "2 u1 amend recount", "D1 2", "u1 K1", "u1, u2"]);
    }
}

#[test]
fn a_follow_up_that_the_database_refuses_takes_the_document_event_and_receipt_with_it() {
    let db = Db::new();
    table(&db.run());
    db.query("CREATE UNIQUE INDEX one_each ON idem_follow_ups (account) WHERE account = 'C1-2'");

    let output = db.run();
    assert!(failure(&output).to_lowercase().contains("unique constraint"), "{output:?}");
    let first = ["D1 2 5", "2 u1 amend recount", "", "u1 K1", "u1, u2"];
    assert_eq!(stored(&db, "C1-2"), first);

    // The next run's relay delivers what this one left.
    assert_eq!(table(&db.run()), story("C1-3", "C2-3"));
    let left = "SELECT key, state FROM idem_follow_ups WHERE account = 'C1-2'";
    assert_eq!(db.query(left), ["K1 delivered"]);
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
