//! A database whose owner applies the SQL, and lets the service in with the manual's grants alone.

mod workload;

use std::process::Command;

use idem_conformance::Result;
use idem_postgres::deadpool_postgres::{Manager, Pool};
use idem_postgres::tokio_postgres::{Config, NoTls};
use idem_postgres::{PostgresStore, SCHEMA};
use idem_test_shop::postgres::{LEVELS, ORDERS, Shop};

/// The block of SQL in the manual that starts with these words.
fn documented(start: &str) -> &'static str {
    let blocks = include_str!("../../../docs/postgres.md").split("```sql\n");
    let mut blocks = blocks.filter_map(|rest| rest.split("```").next());
    blocks.find(|block| block.starts_with(start)).expect("docs/postgres.md lacks the block")
}

/// A database that gives nothing away by default, and a folder with the ledger's migration.
async fn prepare() -> Result<(Shop, tempfile::TempDir)> {
    let (shop, folder) = (Shop::empty().await, tempfile::tempdir()?);
    let harden = "REVOKE CREATE ON SCHEMA public FROM PUBLIC;
        ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC";
    shop.sql(&format!("{harden}; {ORDERS}")).await;
    std::fs::write(
        folder.path().join("7_idem.sql"),
        [documented("CREATE SCHEMA"), SCHEMA].concat(),
    )?;
    Ok((shop, folder))
}

/// `upgrade` is run after the grants.
async fn serve_as_a_restricted_role(shop: &Shop, upgrade: &str) -> Result {
    let owner = shop.connect().await;
    // Roles belong to the whole server. The database's name is random, and serves as the password too.
    let mut config: Config = shop.url().parse()?;
    let role = config.get_dbname().ok_or("no database")?.to_owned();
    config.user(&role).password(&role);
    let open = || {
        Result::Ok(PostgresStore::new(Pool::builder(Manager::new(config.clone(), NoTls)).build()?))
    };
    let create = format!(
        "CREATE ROLE {role} LOGIN PASSWORD '{role}' ROLE CURRENT_USER; GRANT INSERT ON orders TO {role}"
    );
    owner.batch_execute(&create).await?;
    let grants = documented("GRANT").replace("shop", &role);
    // Format 1 lacks these tables, and the upgrade has to grant them.
    let lacking = if upgrade.is_empty() {
        ""
    } else {
        ", ledger.idem_checkpoints, ledger.idem_lines, ledger.idem_actions"
    };
    owner.batch_execute(&grants.replace(lacking, "")).await?;
    owner.batch_execute(upgrade).await?;

    for level in LEVELS {
        let set = format!("ALTER ROLE {role} SET default_transaction_isolation = '{level}'");
        owner.batch_execute(&set).await?;
        workload::run(open()?, level).await?;
    }
    let store = open()?;
    store.migrate().await?;
    let refused = store.pool().get().await?.batch_execute("CREATE TABLE mine ()").await;
    assert_eq!(refused.unwrap_err().code().map(|code| code.code()), Some("42501"));

    let left = "SELECT (SELECT count(*) FROM orders), (SELECT count(*) FROM ledger.idem_horizons),
        (SELECT count(*) FROM ledger.idem_requests),
        (SELECT count(*) FROM ledger.idem_references) + (SELECT count(*) FROM ledger.idem_follow_ups),
        (SELECT count(*) FROM pg_tables WHERE tablename LIKE 'idem%' AND schemaname <> 'ledger')";
    let left = owner.query_one(left, &[]).await?;
    assert_eq!([0, 1, 2, 3, 4].map(|column| left.get::<_, i64>(column)), [6, 4, 3, 0, 0]);
    Ok(owner.batch_execute(&format!("DROP OWNED BY {role}; DROP ROLE {role}")).await?)
}

#[tokio::test]
#[ignore = "needs psql"]
async fn the_schema_applied_by_psql_serves_a_restricted_role() -> Result {
    let (shop, folder) = prepare().await?;
    let psql = Command::new("psql")
        .args([
            "--no-psqlrc",
            "--single-transaction",
            "--set",
            "ON_ERROR_STOP=1",
            "--file",
            "7_idem.sql",
        ])
        .arg(shop.url())
        .current_dir(&folder)
        .output()?;
    assert_eq!(String::from_utf8_lossy(&psql.stderr), "");
    assert!(psql.status.success());
    serve_as_a_restricted_role(&shop, "").await
}

#[cfg(feature = "sqlx")]
#[tokio::test]
async fn the_schema_applied_by_sqlx_serves_a_restricted_role() -> Result {
    let (shop, folder) = prepare().await?;
    let pool = sqlx::PgPool::connect(shop.url()).await?;
    // As at every start of a service.
    for _ in 0..2 {
        sqlx::migrate::Migrator::new(folder.path()).await?.run(&pool).await?;
    }
    serve_as_a_restricted_role(&shop, "").await
}

#[tokio::test]
async fn an_upgrade_keeps_the_schema_the_owner_and_the_grants() -> Result {
    let (shop, _) = prepare().await?;
    let admin = shop.connect().await;
    admin.batch_execute(
        "CREATE SCHEMA ledger AUTHORIZATION pg_monitor; SET ROLE pg_monitor; SET search_path = ledger;
         ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC",
    )
    .await?;
    admin.batch_execute(include_str!("../../../tests/formats/1/postgres-schema.sql")).await?;
    let upgrade = idem_postgres::upgrade_from(1).ok_or("no upgrade")?;
    let upgrade = format!(
        "SET search_path = public, ledger; {upgrade}; INSERT INTO orders (key) SELECT '' WHERE false"
    );
    serve_as_a_restricted_role(&shop, &upgrade).await?;

    let strays = "SELECT count(*) FROM pg_proc WHERE proname LIKE 'idem%' AND (proowner <> 'pg_monitor'::regrole
        OR pronamespace <> 'ledger'::regnamespace OR has_function_privilege('pg_signal_backend', oid, 'EXECUTE'))";
    assert_eq!(shop.number(strays).await, 0);
    Ok(())
}
