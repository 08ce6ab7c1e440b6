//! Writing and loading the PostgreSQL dump.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use idem::Ledger;
use idem::postgres::{PostgresStore, upgrade_from};
use idem_test_shop::postgres::Shop;

use crate::shop::{READ_AT, WRITTEN_AT};
use crate::{Definitions, Upgrade, fill, output_of, replay, require_the_same};

/// Recent servers give each column the option `pg_attver`, whose value is the server's own.
const DEFINITIONS: &str = "
    SELECT oid::regprocedure::text, pg_get_functiondef(oid) FROM pg_proc WHERE proname LIKE 'idem%'
    UNION ALL
    SELECT indexname, indexdef FROM pg_indexes WHERE tablename LIKE 'idem%'
    UNION ALL
    SELECT relname, concat_ws(' ', relkind, relpersistence, relreplident, relrowsecurity, reloptions, relacl)
    FROM pg_class WHERE relname LIKE 'idem%' AND relkind <> 'i'
    UNION ALL
    SELECT relname || '.' || attname, concat_ws(' ', format_type(atttypid, atttypmod), attcollation::regcollation,
        attnotnull, attidentity, attgenerated, attstorage, pg_get_expr(adbin, adrelid),
        ARRAY(SELECT o FROM unnest(attoptions) o WHERE NOT starts_with(o, 'pg_attver=')))
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE relname LIKE 'idem%' AND relkind <> 'i' AND NOT attisdropped
    UNION ALL
    SELECT 'constraint ' || conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE conname LIKE 'idem%' AND contype <> 'n'
    UNION ALL
    SELECT tgname, pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid::regclass::text LIKE 'idem%'";

/// For psql alone, and unknown before PostgreSQL 17.
const NOT_PORTABLE: [&str; 3] = ["\\restrict", "\\unrestrict", "SET transaction_timeout"];

pub async fn write(folder: &Path) -> Result<()> {
    let shop = Shop::empty().await;
    let store = migrate(&shop).await?;
    let real_clock = definitions(&shop).await?["idem_now()"].clone();
    shop.stop_clock(WRITTEN_AT).await;
    let owner = fill::every_state(store).await?;
    shop.sql(&real_clock).await;
    let rename = "UPDATE idem_requests
        SET journal = convert_to(replace(convert_from(journal, 'UTF8'), $1, 'shop-1'), 'UTF8')";
    shop.raw.execute(rename, &[&owner]).await?;

    let options = ["--column-inserts", "--no-owner", "--no-privileges", shop.url()];
    let dump = output_of(Command::new("pg_dump").args(options))?;
    let portable = |line: &&str| !NOT_PORTABLE.iter().any(|start| line.starts_with(start));
    let dump = String::from_iter(dump.split_inclusive('\n').filter(portable));
    Ok(fs::write(folder.join("postgres.sql"), dump)?)
}

pub async fn check(folder: &Path, format: i64, way: Upgrade) -> Result<()> {
    let dump = folder.join("postgres.sql");
    let (loaded, fresh) = (Shop::empty().await, Shop::empty().await);
    loaded.connect().await.batch_execute(&fs::read_to_string(&dump)?).await?;
    if way != Upgrade::Migrate {
        let theirs = loaded.connect().await;
        theirs.batch_execute(&format!("BEGIN; {}", upgrade_from(format).unwrap())).await?;
        if way == Upgrade::ExportedSql {
            theirs.batch_execute("COMMIT").await?;
        } else {
            theirs
                .batch_execute("SELECT pg_terminate_backend(pg_backend_pid())")
                .await
                .unwrap_err();
        }
        let found = Ledger::new(loaded.store()).stats(None).await;
        assert_eq!(found.is_ok(), way == Upgrade::ExportedSql, "{found:?}");
    }
    let (store, ..) = tokio::try_join!(migrate(&loaded), migrate(&loaded), migrate(&loaded))?;
    migrate(&fresh).await?;
    require_the_same(&dump, &definitions(&loaded).await?, &definitions(&fresh).await?)?;
    loaded.stop_clock(READ_AT).await;
    replay::every_state(store, format).await
}

async fn migrate(shop: &Shop) -> Result<PostgresStore> {
    let store = shop.store();
    store.migrate().await?;
    Ok(store)
}

async fn definitions(shop: &Shop) -> Result<Definitions> {
    let rows = shop.raw.query(DEFINITIONS, &[]).await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}
