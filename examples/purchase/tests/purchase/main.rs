//! The purchase example, as a user runs it.

mod command_line;
#[path = "../../../support/tests/support/harness.rs"]
mod harness;

use example_support::Database;
use harness::{Db, failure, on_both_databases, run, table};
use idem::{Error, Ledger, RequestId, Scope, store::OutboxStore};

const BINARY: &str = env!("CARGO_BIN_EXE_example-purchase");

on_both_databases!(
    every_run_tells_the_story_and_leaves_the_rows_that_it_shows,
    an_applications_own_account_orders_and_follow_ups_are_left_alone,
    a_failing_database_ends_the_run_and_is_not_shown_as_an_answer,
);

/// The table for these accounts, when the orders that were stored have these ids.
fn story(a7: &str, a8: &str, ids: &[impl std::fmt::Display]) -> Vec<String> {
    let [k1, k2, other, k3, k4, _, k6, forgotten] = ids else { panic!("{} orders", ids.len()) };
    let story = format!(
        r#"attempt | answer | orders | receipts | follow-ups | picks
        {a7} K1, 5 of FILTER-5, PO-1001 | (never arrives) | 1 | 1 | 1 | 0
        {a7} K1, again | replayed order {k1} | 1 | 1 | 1 | 0
        {a7} K1, looked up | accepted, warehouse not yet told | 1 | 1 | 1 | 0
        {a7} K1, after a relay has run | accepted, warehouse told | 1 | 1 | 1 | 1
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
        {a7} K2, after a relay has run | accepted, warehouse told | 8 | 4 | 6 | 6"#
    );
    story.lines().map(|line| line.trim().to_owned()).collect()
}

async fn check_rows(db: &Db, printed: &[String], a7: &str, a8: &str) {
    let ours = format!("WHERE account IN ('{a7}', '{a8}')");
    let ids = db.query(&format!("SELECT id FROM example_orders {ours} ORDER BY id")).await;
    assert_eq!(printed, story(a7, a8, &ids));

    let orders = format!("SELECT account, sku, quantity FROM example_orders {ours} ORDER BY id");
    let owners = [a7, a7, a8, a7, a7, a7, a7, a7];
    assert_eq!(db.query(&orders).await, owners.map(|account| format!("{account} FILTER-5 5")));

    let special = format!(
        "SELECT id, purchase_order, state FROM example_orders
         {ours} AND (purchase_order IS NOT NULL OR state <> 'open')"
    );
    assert_eq!(db.query(&special).await, [format!("{} PO-1001 cancelled", ids[0])]);

    // The two orders that were made without the ledger told no one.
    let picks = format!("SELECT order_id FROM example_picks {ours} ORDER BY order_id");
    assert_eq!(db.query(&picks).await, [&ids[..5], &ids[7..]].concat());
    let states = format!("SELECT DISTINCT state FROM idem_follow_ups {ours}");
    assert_eq!(db.query(&states).await, ["delivered"]);

    let mut receipts =
        db.query(&format!("SELECT account, operation, key FROM idem_requests {ours}")).await;
    receipts.sort();
    let keys = [(a7, "K2"), (a7, "K3"), (a7, "K4"), (a8, "K1")];
    assert_eq!(receipts, keys.map(|(account, key)| format!("{account} create_order {key}")));
    assert_eq!(db.query(&format!("SELECT key FROM example_broken_keys {ours}")).await, ["K6"]);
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

async fn every_run_tells_the_story_and_leaves_the_rows_that_it_shows(db: Db) {
    let (first, second) = (table(&db.run()), table(&db.run()));
    assert!(first[2].contains("replayed order 1 ") && first[6].contains("created order 2 "));
    check_rows(&db, &first, "A7", "A8").await;
    check_rows(&db, &second, "A7-2", "A8-2").await;
}

async fn an_applications_own_account_orders_and_follow_ups_are_left_alone(db: Db) {
    async fn use_k1(store: impl OutboxStore) {
        let id = RequestId::new(Scope::account("A7"), "create_order", "K1").unwrap();
        let ledger = Ledger::new(store);
        let order = ledger.execute(&id, "real", async |tx| {
            tx.enqueue("mail", &41)?;
            tx.enqueue("warehouse", &41)?;
            Ok::<_, Error>(41)
        });
        order.await.unwrap();
        let mail = &ledger.lookup(&id).await.unwrap().follow_ups[0];
        assert!(ledger.skip_follow_up(&mail.id).await.unwrap());
    }
    match db {
        Db::Sqlite(_) => use_k1(Database::sqlite(db.location()).open().await.unwrap()).await,
        Db::Postgres(_) => {
            use_k1(Database::postgres(&db.location()).unwrap().open().await.unwrap()).await
        }
    }
    db.query("CREATE TABLE orders AS SELECT 41 AS id").await;
    let long_ago = if matches!(db, Db::Sqlite(_)) { "0" } else { "'epoch'" };
    db.query(&format!("UPDATE idem_follow_ups SET settled_at = {long_ago} WHERE topic = 'mail'"))
        .await;
    let receipts = "SELECT * FROM idem_requests r JOIN idem_follow_ups f USING (account, key)
        WHERE account = 'A7' ORDER BY f.position";
    let before = db.query(receipts).await;
    assert_eq!(before.len(), 2);

    check_rows(&db, &table(&db.run()), "A7-2", "A8").await;
    assert_eq!(db.query(receipts).await, before);
    assert_eq!(db.query("SELECT * FROM orders").await, ["41"]);
}

async fn a_failing_database_ends_the_run_and_is_not_shown_as_an_answer(db: Db) {
    table(&db.run());
    db.query("CREATE UNIQUE INDEX one_each ON example_orders (account) WHERE account = 'A7-2'")
        .await;

    let output = db.run();
    assert!(failure(&output).to_lowercase().contains("unique constraint"), "{output:?}");
    assert_eq!(db.query("SELECT key FROM idem_requests WHERE account = 'A7-2'").await, ["K1"]);
    assert_eq!(db.query("SELECT key FROM idem_follow_ups WHERE account = 'A7-2'").await, ["K1"]);
}
