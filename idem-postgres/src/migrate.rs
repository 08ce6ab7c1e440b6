//! Creating and checking the ledger's tables and functions.

use std::time::Duration;

use idem_core::Error;

use crate::driver::{Driver, Row, Session};

/// The SQL that creates the ledger's tables and functions, for an application that runs its own
/// migrations.
pub const SCHEMA: &str = include_str!("../sql/0001_ledger.sql");

const VERSION: i64 = 1;
const LIMIT: Duration = Duration::from_secs(30);

/// At a stricter level the snapshot would be older than the lock, and hide a rival's migration.
pub(crate) const BEGIN_READ_COMMITTED: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// The number spells "idem" in ASCII.
const LOCK: &str = "SELECT 1::bigint FROM pg_advisory_xact_lock(1768187245, 0)";

/// The whole search path counts, even a schema on it that the role may not use and so does not see:
/// a second ledger in front of the first would forget its keys.
const FIND: &str = r#"SELECT 1::bigint FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE p.proname = 'idem_schema_version' AND (n.nspname = ANY (current_schemas(false))
        OR NOT has_schema_privilege(n.oid, 'USAGE') AND lower(n.nspname) = ANY (regexp_split_to_array(
            lower(replace(replace(current_setting('search_path'), '"', ''), '$user', current_user)), '\s*,\s*')))"#;

pub(crate) async fn run(pool: &impl Driver) -> Result<(), Error> {
    let migrating = async {
        let mut session = pool.session().await?;
        session.begin(BEGIN_READ_COMMITTED, LOCK, &[]).await?;
        if session.query(FIND, &[]).await?.is_empty() {
            session.batch(SCHEMA).await?;
        }
        compare(session.commit(READ_VERSION, &[]).await?)
    };
    tokio::time::timeout(LIMIT, migrating).await.unwrap_or_else(|_| {
        Err(Error::Store { retryable: true, source: "it did not answer in time".into() })
    })
}

const READ_VERSION: &str = "SELECT idem_schema_version()";

pub(crate) async fn check(session: &mut impl Session) -> Result<(), Error> {
    compare(session.query(READ_VERSION, &[]).await?)
}

fn compare(rows: Vec<Row>) -> Result<(), Error> {
    match Row::only(rows)?.some(Row::int)? {
        VERSION => Ok(()),
        version => Err(Error::Schema {
            problem: format!(
                "the ledger's tables have format {version}, and this version of idem reads format {VERSION}; upgrade idem"
            ),
        }),
    }
}

pub(crate) fn missing() -> Error {
    let problem = "the ledger's tables are not on this connection's search path, or its role lacks USAGE on their schema; if they do not exist yet, call migrate() on the store, run `idem migrate`, or apply idem::postgres::SCHEMA";
    Error::Schema { problem: problem.into() }
}
