use super::*;

#[tokio::test]
async fn many_processes_migrate_at_once_at_every_level() {
    for level in LEVELS {
        let shop = Shop::empty().await;
        shop.set("default_transaction_isolation", level).await;
        let ledgers: Vec<_> = (0..8).map(|_| shop.ledger()).collect();
        futures_util::future::try_join_all(ledgers.iter().map(|ledger| ledger.store().migrate()))
            .await
            .unwrap();

        shop.sql(ORDERS).await;
        order(&ledgers[0], "K1").await.unwrap();
        ledgers[1].store().migrate().await.unwrap();
        assert_eq!(shop.rows().await, (1, 1));
    }
}

#[tokio::test]
async fn a_missing_schema_names_the_fix() {
    let shop = Shop::empty().await;
    let error = order(&shop.ledger(), "K1").await.unwrap_err();
    assert!(
        matches!(error, Error::Schema { .. }) && format!("{error:#}").contains("migrate()"),
        "{error}"
    );
    assert_eq!(shop.count("pg_stat_user_tables").await, 0);
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let shop = Shop::new().await;
    shop.sql("CREATE OR REPLACE FUNCTION idem_schema_version() RETURNS bigint LANGUAGE sql AS 'SELECT 99'").await;
    let ledger = shop.ledger();
    for error in
        [ledger.store().migrate().await.unwrap_err(), order(&ledger, "K1").await.unwrap_err()]
    {
        assert!(
            matches!(error, Error::Schema { .. }) && format!("{error:#}").contains("upgrade idem"),
            "{error}"
        );
    }
    assert_eq!(shop.rows().await, (0, 0));
}

#[tokio::test]
async fn a_new_schema_at_the_front_of_the_search_path_gets_no_second_ledger() {
    let shop = Shop::new().await;
    order(&shop.ledger(), "K1").await.unwrap();
    shop.sql("CREATE SCHEMA front").await;
    let ledger = ledger(&format!("{}?options=-csearch_path%3Dfront,public", shop.url()), 1);

    ledger.store().migrate().await.unwrap();
    assert!(order(&ledger, "K1").await.unwrap().replayed);
    assert_eq!(shop.rows().await, (1, 1));
}

#[tokio::test]
async fn a_ledger_that_the_role_may_not_use_is_not_made_again() {
    let shop = Shop::empty().await;
    shop.sql("CREATE SCHEMA ledger; GRANT ALL ON SCHEMA public TO PUBLIC").await;
    shop.set("search_path", "ledger").await;
    shop.store().migrate().await.unwrap();

    let stranger = ledger(shop.url(), 1);
    let become_stranger = "SET search_path = ledger, public; SET ROLE pg_read_all_settings";
    stranger.store().pool().get().await.unwrap().batch_execute(become_stranger).await.unwrap();
    let error = stranger.store().migrate().await.unwrap_err();
    assert!(format!("{error:#}").contains("USAGE"), "{error}");
    assert_eq!(shop.count("pg_class WHERE relname = 'idem_requests'").await, 1);
}

#[tokio::test]
async fn a_ledger_off_the_path_is_named_and_a_second_is_made_only_on_request() {
    let shop = Shop::empty().await;
    shop.sql("CREATE SCHEMA shop; CREATE SCHEMA tenant; CREATE TABLE orders (id bigserial)").await;
    let on = |path: &str| ledger(&format!("{}?options=-csearch_path%3D{path}", shop.url()), 1);
    on("shop,public").store().migrate().await.unwrap();
    order(&on("shop,public"), "K1").await.unwrap();

    let admin = shop.ledger();
    for error in
        [admin.store().migrate().await.unwrap_err(), admin.void(&id("K1")).await.unwrap_err()]
    {
        assert!(format!("{error:#}").contains("a ledger in schema shop,"), "{error}");
    }
    let ledgers = "SELECT count(*) FROM pg_class WHERE relname = 'idem_requests'";
    assert_eq!(shop.number(ledgers).await, 1);

    let tenant = on("tenant,shop,public");
    for _ in 0..2 {
        tenant.store().migrate_separate().await.unwrap();
    }
    assert!(!order(&tenant, "K1").await.unwrap().replayed);
    assert!(order(&on("shop,public"), "K1").await.unwrap().replayed);
    assert_eq!(shop.number(ledgers).await, 2);
}

#[tokio::test]
async fn functions_are_replaced_only_when_their_revision_is_older() {
    for (revision, replaced) in [(0, true), (99, false)] {
        let shop = Shop::new().await;
        shop.sql(&format!(
            "CREATE OR REPLACE FUNCTION idem_revision() RETURNS bigint LANGUAGE sql AS 'SELECT {revision}'"
        ))
        .await;
        let ledger = shop.ledger();
        assert_eq!(matches!(order(&ledger, "K1").await, Err(Error::Schema { .. })), replaced);
        ledger.store().migrate().await.unwrap();
        assert_eq!(shop.number("SELECT idem_revision()").await != revision, replaced);
        order(&ledger, "K1").await.unwrap();
        assert_eq!(shop.rows().await, (1, 1));
    }
}

#[tokio::test]
async fn a_lost_function_is_named_and_put_back() {
    let shop = Shop::new().await;
    order(&shop.ledger(), "K1").await.unwrap();
    for function in ["idem_record", "idem_revision"] {
        shop.sql(&format!("DROP FUNCTION {function}")).await;
        let ledger = shop.ledger();
        let error = order(&ledger, "K1").await.unwrap_err();
        assert!(error.to_string().contains(&format!("lost its function {function};")), "{error}");
        ledger.store().migrate().await.unwrap();
        assert!(order(&ledger, "K1").await.unwrap().replayed);
    }
    assert_eq!(shop.rows().await, (1, 1));
}

#[tokio::test]
async fn no_function_goes_with_a_table_that_is_rebuilt() {
    let shop = Shop::new().await;
    let functions = "SELECT count(*) FROM pg_proc WHERE proname LIKE 'idem%'";
    let before = shop.number(functions).await;
    shop.sql("DROP TABLE idem_requests, idem_follow_ups, idem_checkpoints, idem_references, idem_lines CASCADE").await;
    assert_eq!(shop.number(functions).await, before);
}
