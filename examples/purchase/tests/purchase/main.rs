//! The purchase example, as a user runs it.

mod harness;

use harness::{Db, failure, run, table};
use idem::{Error, Ledger, RequestId, Scope, sqlite::SqliteStore};

/// The table for these accounts, when the orders that were stored have these ids.
fn story(a7: &str, a8: &str, ids: &[impl std::fmt::Display]) -> Vec<String> {
    let [k1, k2, other, k3, k4, _, k6, forgotten] = ids else { panic!("{} orders", ids.len()) };
    let story = format!(
        r#"attempt | answer | orders | receipts | follow-ups | picks
        {a7} K1, 5 of FILTER-5, PO-1001 | (never arrives) | 1 | 1 | 1 | 0
        {a7} K1, again | replayed order {k1} | 1 | 1 | 1 | 0
        {a7} K1, looked up | completed, follow-up pending | 1 | 1 | 1 | 0
        {a7} K1, after a relay has run | completed, follow-up delivered | 1 | 1 | 1 | 1
        {a7} K1, quantity 6 | PayloadMismatch (request_key_reused) | 1 | 1 | 1 | 1
        {a7} K2, the same goods | created order {k2} | 2 | 2 | 2 | 1
        {a8} K1, the same goods | created order {other} | 3 | 3 | 3 | 1
        {a7} K3, holding the key | created order {k3} | 4 | 4 | 4 | 1
        {a7} K3, waiting for it | replayed order {k3} | 4 | 4 | 4 | 1
        {a7} K4, failing | error: failed after the insert | 4 | 4 | 4 | 1
        {a7} K4, again | created order {k4} | 5 | 5 | 5 | 1
        {a7} K5, 5 of "" | error: the SKU is empty | 5 | 5 | 5 | 1
        {a7} K5, 0 of "FILTER-5" | error: not a positive whole quantity | 5 | 5 | 5 | 1
        {a7} K5, -5 of "FILTER-5" | error: not a positive whole quantity | 5 | 5 | 5 | 1
        {a7} K5, 2.5 of "FILTER-5" | error: not a positive whole quantity | 5 | 5 | 5 | 1
        {a7} K1, order {k1} cancelled | - | 5 | 5 | 5 | 1
        {a7} K1, delayed | replayed order {k1}, now cancelled | 5 | 5 | 5 | 1
        {a7} K1, a month later | Expired, see order/{k1} | 5 | 5 | 5 | 1
        {a7} K1, its row deleted | - | 5 | 4 | 5 | 1
        {a7} K1, again | error: that purchase order was used | 5 | 4 | 5 | 1
        {a7} K6, failing | error: failed after the insert | 6 | 4 | 5 | 1
        {a7} K6, again | created order {k6} | 7 | 4 | 5 | 1
        {a7} K2, its row deleted | - | 7 | 3 | 5 | 1
        {a7} K2, again | created order {forgotten} | 8 | 4 | 6 | 1
        {a7} K2, after a relay has run | completed, follow-up delivered | 8 | 4 | 6 | 6"#
    );
    story.lines().map(|line| line.trim().to_owned()).collect()
}

fn check_rows(db: &Db, printed: &[String], a7: &str, a8: &str) {
    let ours = format!("WHERE account IN ('{a7}', '{a8}')");
    let ids = db.query(&format!("SELECT id FROM example_orders {ours} ORDER BY id"));
    assert_eq!(printed, story(a7, a8, &ids));

    let orders = format!("SELECT account, sku, quantity FROM example_orders {ours} ORDER BY id");
    let owners = [a7, a7, a8, a7, a7, a7, a7, a7];
    assert_eq!(db.query(&orders), owners.map(|account| format!("{account} FILTER-5 5")));

    let special = format!(
        "SELECT id, purchase_order, state FROM example_orders
         {ours} AND (purchase_order IS NOT NULL OR state <> 'open')"
    );
    assert_eq!(db.query(&special), [format!("{} PO-1001 cancelled", ids[0])]);

    // The two orders that were made without the ledger told no one.
    let picks = format!("SELECT order_id FROM example_picks {ours} ORDER BY order_id");
    assert_eq!(db.query(&picks), [&ids[..5], &ids[7..]].concat());
    let states = format!("SELECT DISTINCT state FROM idem_follow_ups {ours}");
    assert_eq!(db.query(&states), ["delivered"]);

    let mut receipts =
        db.query(&format!("SELECT account, operation, key FROM idem_requests {ours}"));
    receipts.sort();
    let keys = [(a7, "K2"), (a7, "K3"), (a7, "K4"), (a8, "K1")];
    assert_eq!(receipts, keys.map(|(account, key)| format!("{account} create_order {key}")));
    assert_eq!(db.query(&format!("SELECT key FROM example_broken_keys {ours}")), ["K6"]);
}

#[test]
fn the_default_run_works_twice_and_leaves_no_files() {
    for _ in 0..2 {
        assert_eq!(table(&run(&[])), story("A7", "A8", &[1, 2, 3, 4, 5, 6, 7, 8]));
    }
}

#[test]
fn the_two_controls_come_last_and_are_labelled_as_broken() {
    let printed = String::from_utf8(run(&[]).stdout).unwrap();
    let scenes: Vec<_> = printed.split("\n\n").collect();
    let (sound, controls) = scenes.split_at(scenes.len() - 2);
    assert!(controls.iter().all(|scene| scene.starts_with("BROKEN ON PURPOSE")), "{printed}");
    assert!(!sound.concat().contains("BROKEN"), "{printed}");
}

#[test]
fn every_run_tells_the_story_and_leaves_the_rows_that_it_shows() {
    let db = Db::new();
    let (first, second) = (table(&db.run()), table(&db.run()));
    assert!(first[2].contains("replayed order 1 ") && first[6].contains("created order 2 "));
    check_rows(&db, &first, "A7", "A8");
    check_rows(&db, &second, "A7-2", "A8-2");
}

#[tokio::test]
async fn an_applications_own_account_orders_and_follow_ups_are_left_alone() {
    let db = Db::new();
    let ledger = Ledger::new(SqliteStore::open(db.path()).await.unwrap());
    let id = RequestId::new(Scope::account("A7"), "create_order", "K1").unwrap();
    let order = ledger.execute(&id, "real", async |tx| {
        tx.enqueue("mail", &41)?;
        tx.enqueue("warehouse", &41)?;
        Ok::<_, Error>(41)
    });
    order.await.unwrap();
    let mail = &ledger.lookup(&id).await.unwrap().follow_ups[0];
    assert!(ledger.skip_follow_up(&mail.id).await.unwrap());
    db.query("CREATE TABLE orders AS SELECT 41 AS id");
    db.query("UPDATE idem_follow_ups SET settled_since = 0 WHERE topic = 'mail'");
    let receipts = "SELECT * FROM idem_requests r JOIN idem_follow_ups f USING (account, key)
        WHERE account = 'A7' ORDER BY f.position";
    let before = db.query(receipts);
    assert_eq!(before.len(), 2);

    check_rows(&db, &table(&db.run()), "A7-2", "A8");
    assert_eq!(db.query(receipts), before);
    assert_eq!(db.query("SELECT * FROM orders"), ["41"]);
}

#[test]
fn a_failing_database_ends_the_run_and_is_not_shown_as_an_answer() {
    let db = Db::new();
    table(&db.run());
    db.query("CREATE UNIQUE INDEX one_each ON example_orders (account) WHERE account = 'A7-2'");

    let output = db.run();
    assert!(failure(&output).to_lowercase().contains("unique constraint"), "{output:?}");
    assert_eq!(db.query("SELECT key FROM idem_requests WHERE account = 'A7-2'"), ["K1"]);
    assert_eq!(db.query("SELECT key FROM idem_follow_ups WHERE account = 'A7-2'"), ["K1"]);
}

#[test]
fn a_file_that_is_no_database_is_refused_and_left_as_it_was() {
    let (db, text) = (Db::new(), "Order more filters.\n".repeat(50));
    std::fs::write(db.path(), &text).unwrap();

    let output = db.run();
    let message = failure(&output);
    assert!(message.contains("path of a SQLite file"), "{message}");
    assert_eq!(std::fs::read_to_string(db.path()).unwrap(), text);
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
