//! Creating, upgrading and checking the ledger's tables and functions.

use std::time::Duration;

use idem_core::Error;

use crate::driver::{BEGIN_BATCH, Driver, Row, Session};
use crate::error::{ServerError, missing};

macro_rules! sql {
    ($($file:literal),*) => { concat!($(include_str!(concat!("../sql/", $file, ".sql"))),*) };
}

#[rustfmt::skip]
macro_rules! functions {
    () => {
        sql!(
            "functions/version", "functions/time", "functions/accounts", "functions/workers",
            "functions/distribute", "functions/standby", "functions/guards", "functions/tripwire",
            "functions/claims", "functions/lines", "functions/receipts", "functions/records",
            "functions/outbox", "functions/join", "functions/batches", "functions/batches_on_workers"
        )
    };
}

/// These changes of the tables, and then the present functions.
macro_rules! upgrade {
    ($($change:literal),*) => {
        concat!(sql!("upgrade/enter" $(, $change)*), functions!(), sql!("upgrade/leave"))
    };
}

/// The SQL that creates the ledger's tables and functions, for an application that runs its own
/// migrations.
pub const SCHEMA: &str = concat!(sql!("tables"), functions!());

/// The SQL that brings a ledger of this format up to date, to run in one transaction. For the
/// present format it replaces only the functions. It is `None` for a format that this version of
/// idem does not know.
pub fn upgrade_from(format: i64) -> Option<&'static str> {
    match format {
        1 => Some(upgrade!("upgrade/from_1", "upgrade/from_2")),
        2 => Some(upgrade!("upgrade/from_2")),
        FORMAT => Some(upgrade!()),
        _ => None,
    }
}

// As in `functions/version.sql`.
const FORMAT: i64 = 3;
const REVISION: i64 = 1;

const LOOKING_LIMIT: Duration = Duration::from_secs(30);
/// An upgrade waits for the requests under way, and reads the tables to index them.
pub(crate) const CHANGING_LIMIT: Duration = Duration::from_secs(10 * 60);

/// The number spells "idem" in ASCII.
const LOCK: &str = "SELECT 1::bigint FROM pg_advisory_xact_lock(1768187245, 0)";

/// Each ledger's schema, and whether that is on the search path and is where new tables go.
const LEDGERS: &str = "SELECT n.oid::regnamespace::text, (n.nspname = ANY (current_schemas(false)))::int::bigint,
        (n.nspname IS NOT DISTINCT FROM current_schema())::int::bigint
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace WHERE p.proname = 'idem_schema_version' ORDER BY 1";

/// Where a ledger has to be, to be the one that is meant.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    /// Anywhere on the search path. A ledger elsewhere is a mistake in the path.
    OnPath,
    /// In the path's first schema, whatever other schemas have.
    FirstSchema,
}

enum Found {
    UpToDate,
    Older(&'static str),
    /// With the schemas that have some other ledger.
    Missing(Vec<String>),
}

pub(crate) async fn run(pool: &impl Driver, place: Place) -> Result<(), Error> {
    let (mut session, found) = within(LOOKING_LIMIT, async {
        let mut session = pool.session(None).await?;
        find(&mut session, place).await.map(|found| (session, found))
    })
    .await?;
    if let Found::UpToDate = found {
        return Ok(());
    }
    within(CHANGING_LIMIT, async {
        session.begin(BEGIN_BATCH, LOCK, &[]).await?;
        match find(&mut session, place).await? {
            Found::UpToDate => {}
            Found::Older(upgrade) => session.batch(upgrade).await?,
            Found::Missing(others) if others.is_empty() || place == Place::FirstSchema => {
                session.batch(SCHEMA).await?;
            }
            Found::Missing(others) => return Err(elsewhere(&others)),
        }
        Ok(session.commit("SELECT idem_make_durable()", &[]).await.map(drop)?)
    })
    .await
}

/// Bounds a step of the set-up. That handles no request, so its errors keep the server's words.
pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let mut done = tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        Err(Error::Store { retryable: true, source: "it did not answer in time".into() })
    });
    if let Err(Error::Store { source, .. }) = &mut done
        && let Some(said) = source.downcast_mut::<ServerError>()
    {
        said.restore_words();
    }
    done
}

pub(crate) async fn check(session: &mut impl Session) -> Result<(), Error> {
    match find(session, Place::OnPath).await? {
        Found::UpToDate => Ok(()),
        Found::Older(_) => Err(Error::Schema {
            problem: "the ledger was made by an earlier version of idem; as its owner, call migrate() on the store, run `idem migrate`, or apply the output of `idem schema --from`".into(),
        }),
        Found::Missing(others) if others.is_empty() => Err(missing()),
        Found::Missing(others) => Err(elsewhere(&others)),
    }
}

async fn find(session: &mut impl Session, place: Place) -> Result<Found, Error> {
    let (mut others, mut is_there) = (Vec::new(), false);
    for mut row in session.query(LEDGERS, &[]).await? {
        others.push(row.some(Row::text)?);
        let (on_path, first) = (row.count()? > 0, row.count()? > 0);
        is_there |= if place == Place::OnPath { on_path } else { first };
    }
    if !is_there {
        return Ok(Found::Missing(others));
    }
    let format = number(session, "SELECT idem_schema_version()").await?;
    if format == FORMAT && number(session, "SELECT idem_revision()").await? >= REVISION {
        return Ok(Found::UpToDate);
    }
    upgrade_from(format).map(Found::Older).ok_or_else(|| Error::Schema {
        problem: format!(
            "the ledger's tables have format {format}, and this version of idem reads format {FORMAT}; upgrade idem"
        ),
    })
}

async fn number(session: &mut impl Session, sql: &'static str) -> Result<i64, Error> {
    Row::only(session.query(sql, &[]).await?)?.some(Row::int)
}

/// A second ledger would know none of the first one's keys.
fn elsewhere(schemas: &[String]) -> Error {
    const MOST_NAMED: usize = 5;
    let named = schemas[..schemas.len().min(MOST_NAMED)].join(", ");
    let more = if schemas.len() > MOST_NAMED { " and more" } else { "" };
    Error::Schema {
        problem: format!(
            "this database has a ledger in schema {named}{more}, but that is not on this connection's search path, or its role lacks USAGE there; add the schema to the path, or for a second ledger that shares no keys with it, call migrate_separate() or run `idem migrate --separate`"
        ),
    }
}
