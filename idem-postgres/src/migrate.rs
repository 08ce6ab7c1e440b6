//! Creating, upgrading and checking the ledger's tables and functions.

use std::time::Duration;

use idem_core::Error;

use crate::driver::{BEGIN_UPKEEP, Driver, Row, Session};
use crate::error::{ServerError, missing};

macro_rules! sql {
    ($($file:literal),*) => { concat!($(include_str!(concat!("../sql/", $file, ".sql"))),*) };
}

#[rustfmt::skip]
macro_rules! functions {
    () => {
        sql!(
            "functions/version", "functions/time", "functions/standby", "functions/hooks",
            "functions/guards", "functions/tripwire", "functions/reports", "functions/claims",
            "functions/lines", "functions/enqueue", "functions/jobs", "functions/receipts",
            "functions/records", "functions/outbox", "functions/leases", "functions/join", "functions/batches",
            "functions/workers",
            "citus/workers", "citus/overlay", "citus/distribute"
        )
    };
}

/// These changes of the tables, and then the present functions.
macro_rules! upgrade {
    ($($change:literal),*) => {
        concat!(
            sql!("upgrade/enter" $(, $change)*),
            functions!(),
            sql!("grants/new_functions", "grants/functions", "upgrade/leave")
        )
    };
}

/// The SQL that creates the ledger's tables and functions, for an application that runs its own
/// migrations.
///
/// Apply it in one transaction, as sqlx's `Migrator` and `psql --single-transaction --set ON_ERROR_STOP=1`
/// do. It needs no extension or superuser.
pub const SCHEMA: &str =
    concat!(sql!("tables", "grants/tables"), functions!(), sql!("grants/functions"));

/// The SQL that brings a ledger of this format up to date, to run in one transaction. For the
/// present format it replaces only the functions. It is `None` for a format that this version of
/// idem does not know.
///
/// Apply it as the ledger's owner or a superuser, with the ledger on the search path. What it adds gets
/// the owner and the grants of what is there.
pub fn upgrade_from(format: i64) -> Option<&'static str> {
    match format {
        1 => Some(upgrade!("upgrade/from_1", "grants/tables", "upgrade/from_2")),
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

const FUNCTIONS: &str = "SELECT proname::text FROM pg_proc WHERE starts_with(proname, 'idem_')
    AND pronamespace = (SELECT pronamespace FROM pg_proc WHERE oid = 'idem_schema_version'::regproc)";

/// Whether a host's public role may call the functions but not use the table, and this role can mend that.
const EXPOSED: &str = "SELECT count(*) FROM pg_proc p, pg_roles r
    WHERE (pronamespace, proowner) = (SELECT pronamespace, proowner FROM pg_proc WHERE oid = to_regproc('idem_schema_version'))
    AND starts_with(proname, 'idem_') AND NOT prosecdef AND rolname IN ('anon', 'authenticated') AND pg_has_role(proowner, 'USAGE')
    AND has_function_privilege(r.oid, p.oid, 'EXECUTE')
    AND NOT has_table_privilege(r.oid, to_regclass('idem_requests'), 'SELECT, INSERT, UPDATE, DELETE')";

/// Ends a change of the schema. It fails in a database that has been made read-only.
const FINISH: &str =
    "SELECT idem_make_durable(), idem_obey_freeze(); DELETE FROM idem_barriers WHERE false";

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
    /// It has lost this function.
    Lacking(&'static str),
    /// With the schemas that have some other ledger.
    Missing(Vec<String>),
}

pub(crate) async fn run(pool: &impl Driver, place: Place) -> Result<(), Error> {
    let (mut session, is_sound) = within(LOOKING_LIMIT, async {
        let mut session = pool.session(None).await?;
        let is_sound = matches!(find(&mut session, place).await?, Found::UpToDate)
            && number(&mut session, EXPOSED).await? == 0;
        Ok((session, is_sound))
    })
    .await?;
    if is_sound {
        return Ok(());
    }
    within(CHANGING_LIMIT, async {
        session.begin(BEGIN_UPKEEP, LOCK, &[]).await?;
        let change = match find(&mut session, place).await? {
            Found::UpToDate if number(&mut session, EXPOSED).await? == 0 => return Ok(()),
            Found::UpToDate => sql!("upgrade/enter", "grants/functions"),
            Found::Older(upgrade) => upgrade,
            Found::Lacking(_) => upgrade!(),
            Found::Missing(others) if others.is_empty() || place == Place::FirstSchema => SCHEMA,
            Found::Missing(others) => return Err(elsewhere(&others)),
        };
        session.script(change).await?;
        session.script(FINISH).await?;
        Ok(session.commit("SELECT 1::bigint", &[]).await.map(drop)?)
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
        Found::Lacking(function) => Err(Error::Schema {
            problem: format!("the ledger has lost its function {function}; as its owner, call migrate() on the store, or run `idem migrate`"),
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
    if format == FORMAT {
        let mut rows = session.query(FUNCTIONS, &[]).await?;
        let present: Vec<_> =
            rows.iter_mut().map(|row| row.some(Row::text)).collect::<Result<_, _>>()?;
        let lacks = |name: &str| !present.iter().any(|present| present == name);
        let revision = match lacks("idem_revision") {
            true => REVISION,
            false => number(session, "SELECT idem_revision()").await?,
        };
        // A later revision may have dropped a function on purpose, so this version leaves it alone.
        match function_names().find(|name| lacks(name)) {
            Some(function) if revision == REVISION => return Ok(Found::Lacking(function)),
            _ if revision >= REVISION => return Ok(Found::UpToDate),
            _ => {}
        }
    }
    upgrade_from(format).map(Found::Older).ok_or_else(|| Error::Schema {
        problem: format!(
            "the ledger's tables have format {format}, and this version of idem reads format {FORMAT}; upgrade idem"
        ),
    })
}

fn function_names() -> impl Iterator<Item = &'static str> {
    let definitions = functions!().split("CREATE OR REPLACE FUNCTION ").skip(1);
    definitions.filter_map(|definition| definition.split('(').next())
}

async fn number(session: &mut impl Session, sql: &'static str) -> Result<i64, Error> {
    Row::only(session.query(sql, &[]).await?)?.some(Row::int)
}

/// The error for a ledger that is off the search path. Creating a second one would be unsafe, since
/// it would know none of the first one's keys.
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
