use idem_sqlite::rusqlite::StatementStatus;

use super::*;

const STATEMENTS: [&str; 6] = [
    include_str!("../../../sql/read.sql"),
    include_str!("../../../sql/receipt.sql"),
    include_str!("../../../sql/enqueue.sql"),
    include_str!("../../../sql/settle.sql"),
    include_str!("../../../sql/promote.sql"),
    include_str!("../../../sql/promote_in_line.sql"),
];

/// Places an order and settles its follow-ups. Gives each statement's runs and recompilations so far.
async fn counts_after(shop: &Shop, key: &str) -> [[i32; 2]; 6] {
    let attempt = begin_order(&shop.ledger, key).await;
    attempt.enqueue("pick", &()).unwrap();
    attempt.enqueue_with("pick", &(), idem_core::Schedule::now().in_line(key)).unwrap();
    attempt.commit(&()).await.unwrap();
    for pick in shop.ledger.follow_ups(None, None, 2).await.unwrap() {
        assert!(shop.ledger.skip_follow_up(&pick.id).await.unwrap());
    }

    let writer = shop.ledger.store().transaction().await.unwrap();
    STATEMENTS.map(|sql| {
        let cached = writer.prepare_cached(sql).unwrap();
        [StatementStatus::Run, StatementStatus::RePrepare].map(|status| cached.get_status(status))
    })
}

#[tokio::test]
async fn a_requests_statements_are_not_compiled_again_for_the_next() {
    let shop = new_shop().await;
    let (first, second) = (counts_after(&shop, "K1").await, counts_after(&shop, "K2").await);
    for ((sql, first), second) in STATEMENTS.iter().zip(first).zip(second) {
        assert!(second[0] > first[0], "{sql}");
        assert_eq!(second[1], first[1], "{sql}");
    }
}

#[tokio::test]
async fn a_lone_request_reads_its_record_once() {
    let shop = new_shop().await;
    let reads_after = async |key| {
        order(&shop.ledger, key).await.unwrap();
        let writer = shop.ledger.store().transaction().await.unwrap();
        writer.prepare_cached(STATEMENTS[0]).unwrap().get_status(StatementStatus::Run)
    };
    let first = reads_after("K1").await;
    assert_eq!(reads_after("K2").await, first + 1);
}

#[tokio::test]
async fn a_receipt_builds_no_temporary_table() {
    let shop = new_shop().await;
    let mut explain = shop.raw.prepare(&format!("EXPLAIN {}", STATEMENTS[1])).unwrap();
    let opcodes = explain.raw_query().mapped(|row| row.get("opcode"));
    let opcodes: Vec<String> = opcodes.map(Result::unwrap).collect();
    assert!(opcodes.contains(&"Insert".into()) && !opcodes.contains(&"OpenEphemeral".into()));
}
