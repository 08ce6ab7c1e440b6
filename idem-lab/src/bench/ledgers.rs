//! Throwaway ledgers, filled by bulk SQL.
//!
//! Request `n` belongs to account `n % ACCOUNTS`, was made `n` ms into 2020, and has a UUIDv7 key, a
//! reference, a 100-byte result and a deadline. The oldest ones are past theirs.

use anyhow::Result;
use idem_core::store::RecordStore;
use idem_core::{RequestId, Scope};
use idem_postgres::PostgresStore;
use idem_postgres::deadpool_postgres::{Manager, Pool};
use idem_sqlite::{SqliteStore, rusqlite::Connection};
use idem_test_servers::Cluster;
use tempfile::TempDir;
use tokio_postgres::NoTls;

pub const ACCOUNTS: u64 = 100;
const START_MS: u64 = 1_577_836_800_000;
const CENTURY_MS: u64 = 36_525 * 86_400_000;
const COLUMNS: &str = "account, user_id, operation, key, state, reference, created_at, expires_at, fingerprint, result";

pub fn scope(n: u64) -> Scope {
    Scope::account(format!("account-{}", n % ACCOUNTS))
}

pub fn id(n: u64) -> Result<RequestId> {
    let made = START_MS + n;
    let key = format!("{:08x}-{:04x}-7000-8000-000000000000", made >> 16, made & 0xffff);
    Ok(RequestId::new(scope(n), "create_order", key)?)
}

pub fn reference(n: u64) -> String {
    format!("order/{n}")
}

/// A database that is removed on drop.
pub trait Filled: Sized {
    type Store: RecordStore + Clone;

    async fn with(rows: u64, expired: u64) -> Result<Self>;
    fn store(&self) -> &Self::Store;
    /// What the tables and their indexes take, free pages included.
    async fn bytes(&self) -> Result<u64>;
    /// Rewrites them without their free space.
    async fn compact(&self) -> Result<()>;
}

pub struct Sqlite {
    store: SqliteStore,
    raw: Connection,
    _folder: TempDir,
}

impl Filled for Sqlite {
    type Store = SqliteStore;

    async fn with(rows: u64, expired: u64) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("filled.db");
        let store = SqliteStore::open(&path).await?;
        let raw = Connection::open(&path)?;
        raw.execute_batch(&format!(
            "WITH RECURSIVE requests (n, made) AS (
                 SELECT 0, {START_MS} UNION ALL SELECT n + 1, made + 1 FROM requests LIMIT {rows})
             INSERT INTO idem_requests ({COLUMNS})
             SELECT 'account-' || (n % {ACCOUNTS}), '', 'create_order',
                 format('%08x-%04x-7000-8000-000000000000', made >> 16, made & 65535),
                 'completed', 'order/' || n, made, made + iif(n < {expired}, 1, {CENTURY_MS}),
                 randomblob(33), CAST(format('\"%098d\"', n) AS BLOB)
             FROM requests;
             PRAGMA wal_checkpoint(TRUNCATE)"
        ))?;
        Ok(Self { store, raw, _folder: folder })
    }

    fn store(&self) -> &SqliteStore {
        &self.store
    }

    async fn bytes(&self) -> Result<u64> {
        let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        Ok(self.raw.query_row(sql, [], |row| row.get::<_, i64>(0))?.try_into()?)
    }

    async fn compact(&self) -> Result<()> {
        Ok(self.raw.execute_batch("VACUUM")?)
    }
}

pub struct Postgres {
    store: PostgresStore,
    _cluster: Cluster,
}

impl Filled for Postgres {
    type Store = PostgresStore;

    async fn with(rows: u64, expired: u64) -> Result<Self> {
        let durable = || Cluster::start(super::postgres::DURABLE);
        let cluster = tokio::task::spawn_blocking(durable).await??;
        let store =
            PostgresStore::new(Pool::builder(Manager::new(cluster.url().parse()?, NoTls)).build()?);
        store.migrate().await?;
        let requests = format!(
            "INSERT INTO idem_requests ({COLUMNS})
             SELECT 'account-' || (n % {ACCOUNTS}), '', 'create_order',
                 format('%s-%s-7000-8000-000000000000',
                     lpad(to_hex(made >> 16), 8, '0'), lpad(to_hex(made & 65535), 4, '0')),
                 'completed', 'order/' || n, idem_time(made),
                 idem_time(made + CASE WHEN n < {expired} THEN 1 ELSE {CENTURY_MS} END),
                 '\\x01'::bytea || sha256(int8send(n)), convert_to('\"' || lpad(n::text, 98, '0') || '\"', 'UTF8')
             FROM generate_series(0, {rows}::bigint - 1) n, LATERAL (SELECT {START_MS} + n) m (made)"
        );
        let references = "INSERT INTO idem_references (account, reference, user_id, operation, key)
            SELECT account, reference, user_id, operation, key FROM idem_requests";
        let client = store.pool().get().await?;
        for sql in [&requests, references, "VACUUM ANALYZE", "CHECKPOINT"] {
            client.batch_execute(sql).await?;
        }
        Ok(Self { store, _cluster: cluster })
    }

    fn store(&self) -> &PostgresStore {
        &self.store
    }

    async fn bytes(&self) -> Result<u64> {
        let sql = "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
            WHERE relkind = 'r' AND starts_with(relname, 'idem_')";
        let row = self.store.pool().get().await?.query_one(sql, &[]).await?;
        Ok(row.try_get::<_, i64>(0)?.try_into()?)
    }

    async fn compact(&self) -> Result<()> {
        Ok(self.store.pool().get().await?.batch_execute("VACUUM FULL").await?)
    }
}
