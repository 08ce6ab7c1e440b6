//! What earlier versions stored still means the same. Each numbered folder has a format's fixtures.

mod fill;
mod fingerprints;
mod format_2;
mod postgres;
mod replay;
mod shop;
mod sqlite;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const PRESENT: i64 = 3;

fn folder(format: i64) -> PathBuf {
    format!("tests/formats/{format}").into()
}

/// How a dump is brought up to date.
#[derive(Clone, Copy, PartialEq)]
enum Upgrade {
    /// By several processes at once.
    Migrate,
    ExportedSql,
    /// By `Migrate`, after the exported SQL was killed just before its commit.
    AfterAKill,
}

const EVERY_WAY: [Upgrade; 3] = [Upgrade::Migrate, Upgrade::ExportedSql, Upgrade::AfterAKill];

#[tokio::test]
async fn a_sqlite_ledger_of_each_released_format_upgrades_whole() -> Result<()> {
    for format in 1..PRESENT {
        for way in EVERY_WAY {
            sqlite::check(&folder(format), format, way).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_postgres_ledger_of_each_released_format_upgrades_whole() -> Result<()> {
    for format in 1..PRESENT {
        for way in EVERY_WAY {
            postgres::check(&folder(format), format, way).await?;
        }
    }
    Ok(())
}

/// Without `IDEM_DUMPS` it writes to a temporary folder, so that running every ignored test cannot
/// replace a fixture.
#[tokio::test]
#[ignore = "needs sqlite3 and pg_dump"]
async fn write_dumps() -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let folder = std::env::var_os("IDEM_DUMPS").map_or(temporary.path().into(), PathBuf::from);
    std::fs::create_dir_all(&folder)?;
    sqlite::write(&folder).await?;
    postgres::write(&folder).await?;
    sqlite::check(&folder, PRESENT, Upgrade::Migrate).await?;
    postgres::check(&folder, PRESENT, Upgrade::Migrate).await
}

/// The definition of each table, column, constraint, index and function, by name.
type Definitions = BTreeMap<String, String>;

/// Each call of an earlier version names one of these, and that is what stops a process that still runs it.
const RETIRED: [&str; 14] = [
    ".due_at",
    ".due_set_at",
    ".settled_at",
    "idem_jobs_unfinished",
    "idem_claim(",
    "idem_lock(",
    "idem_read(",
    "idem_claim_request(",
    "idem_lock_request(",
    "idem_read_request(",
    "idem_claim_joined(",
    "idem_receipt_joined(",
    "idem_claim_batch(",
    "idem_begin_batch(",
];

fn require_the_same(dump: &Path, loaded: &Definitions, fresh: &Definitions) -> Result<()> {
    ensure!(fresh.contains_key("idem_requests"), "the ledger's definitions were not found");
    let revived = loaded.keys().find(|name| RETIRED.iter().any(|retired| name.contains(retired)));
    ensure!(revived.is_none(), "with {revived:?}, an earlier version could go on running");
    let names = loaded.keys().chain(fresh.keys().filter(|name| !loaded.contains_key(*name)));
    let differing = Vec::from_iter(names.filter(|name| loaded.get(*name) != fresh.get(*name)));
    ensure!(
        differing.is_empty(),
        "after migrating, {dump:?} differs from a new ledger in {differing:?}. Make each \
         change both in tables.sql and in the latest upgrade"
    );
    Ok(())
}

fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot run {program:?}"))?;
    ensure!(output.status.success(), "{program:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
