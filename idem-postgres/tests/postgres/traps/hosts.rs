//! A host that lets the roles of its public API at every new table and function.

use idem_test_servers::Cluster;

use super::*;

const HOST: &str =
    "CREATE ROLE anon; CREATE ROLE authenticated; CREATE ROLE service_role; CREATE ROLE support";
const DEFAULTS: &str = "
    ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, authenticated, service_role;
    ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON FUNCTIONS TO anon, authenticated, service_role";

const TABLE_USERS: &str = "SELECT string_agg(DISTINCT rolname, ' ') FROM pg_roles r, pg_class c
    WHERE relname LIKE 'idem%' AND relkind = 'r' AND NOT rolsuper AND rolname NOT LIKE 'pg%'
      AND has_table_privilege(r.oid, c.oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')";
const CALLERS: &str = "SELECT string_agg(DISTINCT rolname, ' ') FROM pg_roles r, pg_proc p
    WHERE proname LIKE 'idem%' AND NOT rolsuper AND rolname NOT LIKE 'pg%'
      AND has_function_privilege(r.oid, p.oid, 'EXECUTE')";

#[tokio::test]
#[ignore = "needs PostgreSQL's binaries, to start a server of its own"]
async fn the_public_roles_of_a_hosted_cluster_get_nothing_from_any_migration() {
    let cluster = Cluster::start(&[]).unwrap();
    let (shop, url) = (Shop::at(cluster.url()).await, cluster.url());
    shop.sql(HOST).await;
    let format_2 = [
        include_str!("../../../../tests/formats/2/postgres.sql"),
        "REVOKE ALL ON ALL TABLES IN SCHEMA public FROM anon, authenticated",
        "GRANT REFERENCES ON public.idem_requests TO anon",
    ];
    let exposed =
        [idem_postgres::SCHEMA, "GRANT ALL ON ALL FUNCTIONS IN SCHEMA public TO PUBLIC, anon"];
    let format_1 = include_str!("../../../../tests/formats/1/postgres-schema.sql");
    for before in ["", format_1, &format_2.join(";"), &exposed.join(";")] {
        shop.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC").await;
        // On a connection of its own, since a dump changes the search path.
        shop.connect().await.batch_execute(&format!("{DEFAULTS}; {before}")).await.unwrap();
        shop.store().migrate().await.unwrap();
        assert_eq!([shop.text(TABLE_USERS).await, shop.text(CALLERS).await], ["service_role"; 2]);

        let service = ledger(&format!("{url}?options=-crole%3Dservice_role"), 1);
        service.store().migrate().await.unwrap();
        service.execute(&id("new"), &5, async |tx| tx.enqueue("mail", "")).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's binaries, to start a server of its own"]
async fn on_a_hosted_cluster_the_manuals_read_only_role_reads_and_cannot_write() {
    let cluster = Cluster::start(&[]).unwrap();
    let shop = Shop::at(cluster.url()).await;
    let url = |role| format!("{}?options=-csearch_path%3Dledger%20-crole%3D{role}", cluster.url());
    shop.sql(&format!("{HOST}; CREATE SCHEMA ledger")).await;
    let owner = ledger(&url("none"), 1);
    owner.store().migrate().await.unwrap();
    owner.execute(&id("K1"), &5, async |tx| tx.enqueue("mail", "")).await.unwrap();
    let blocks = include_str!("../../../../docs/postgres.md").split("```sql\n");
    let mut blocks = blocks.filter_map(|rest| rest.split("```").next());
    shop.sql(blocks.find(|block| block.contains("TO support;")).unwrap()).await;

    let (support, scope) = (ledger(&url("support"), 1), Scope::account("A7"));
    assert_eq!(support.lookup(&id("K1")).await.unwrap().follow_ups.len(), 1);
    assert_eq!(support.list(&scope, None, None, 9).await.unwrap().len(), 1);
    assert!(support.search(&scope, "order/1", None, 9).await.unwrap().is_empty());
    assert!(support.jobs(None, None, 9).await.unwrap().is_empty());
    assert_eq!(support.follow_ups(None, None, 9).await.unwrap().len(), 1);
    assert_eq!(support.backlog().await.unwrap().len(), 1);
    for refused in
        [support.void(&id("K2")).await.map(drop), support.erase(&id("K1")).await.map(drop)]
    {
        assert!(format!("{:#}", refused.unwrap_err()).contains("permission denied"));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's binaries, to start a server of its own"]
async fn on_a_hosted_cluster_the_applications_own_functions_keep_their_grants() {
    let cluster = Cluster::start(&[]).unwrap();
    let shop = Shop::at(cluster.url()).await;
    let theirs = "CREATE FUNCTION idem_order() RETURNS int LANGUAGE sql SECURITY DEFINER AS 'SELECT 1';
        REVOKE ALL ON FUNCTION idem_order FROM PUBLIC; GRANT ALL ON FUNCTION idem_order TO authenticated";
    shop.sql(&format!("{HOST}; {theirs}")).await;
    let grants = "SELECT proacl::text FROM pg_proc WHERE proname = 'idem_order'";
    let before = shop.text(grants).await;
    shop.store().migrate().await.unwrap();
    assert_eq!(shop.text(grants).await, before);
}

#[tokio::test]
async fn no_function_shows_a_setting_that_its_caller_names() {
    let shop = Shop::new().await;
    shop.sql("SET app.secret = 'hunter2'").await;
    let calls = "SELECT format('SELECT %s(%s)::text', proname, (
            SELECT string_agg(CASE kind::regtype::text WHEN 'text' THEN quote_literal('app.secret') WHEN 'text[]' THEN quote_literal('{app.secret}')
                              WHEN 'bigint' THEN '60000' ELSE 'NULL' END, ', ' ORDER BY n)
            FROM unnest(proargtypes) WITH ORDINALITY AS a (kind, n)))
        FROM pg_proc WHERE proname LIKE 'idem%' AND proargtypes::oid[] && '{25, 1009}'";
    let calls = shop.raw.query(calls, &[]).await.unwrap();
    assert!(calls.len() > 30);
    for call in calls.iter().map(|row| row.get::<_, &str>(0)) {
        shop.sql("BEGIN").await;
        let said = format!(
            "{:?}",
            shop.raw.simple_query(call).await.map(|answer| {
                Vec::from_iter(answer.iter().filter_map(|message| match message {
                    idem_postgres::tokio_postgres::SimpleQueryMessage::Row(row) => {
                        row.get(0).map(String::from)
                    }
                    _ => None,
                }))
            })
        );
        shop.sql("ROLLBACK").await;
        assert!(!said.contains("hunter2"), "{call}");
    }
}
