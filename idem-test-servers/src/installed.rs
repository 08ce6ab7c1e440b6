//! Finds the programs of an installed PostgreSQL server.

use std::cmp::Reverse;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

/// Folders that hold one installation per version, and how each one's name starts.
const PACKAGED: [(&str, &str); 5] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql@"),
    ("/usr/local/opt", "postgresql@"),
    ("/home/linuxbrew/.linuxbrew/opt", "postgresql@"),
];

/// The folder of server programs to use, if there is one.
pub(crate) fn find() -> Result<Option<PathBuf>> {
    if let Some(bin) = crate::variable("IDEM_TEST_POSTGRES_BIN") {
        let bin = path::absolute(bin)?;
        ensure!(
            has_server(&bin),
            "IDEM_TEST_POSTGRES_BIN is {bin:?}, which does not hold initdb, pg_ctl and postgres"
        );
        return Ok(Some(bin));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    Ok(env::split_paths(&path)
        .chain(from_pg_config())
        .chain(PACKAGED.into_iter().flat_map(newest_first))
        .find(|bin| bin.is_absolute() && has_server(bin))
        .map(behind_links))
}

/// A folder on the path may link to only a few of an installation's programs.
fn behind_links(bin: PathBuf) -> PathBuf {
    let server = fs::canonicalize(bin.join("postgres")).unwrap_or_default();
    server.parent().filter(|home| has_server(home)).map_or(bin, Path::to_owned)
}

// Client packages ship pg_config, and sometimes initdb, without the server.
fn has_server(bin: &Path) -> bool {
    ["initdb", "pg_ctl", "postgres"].iter().all(|program| bin.join(program).is_file())
}

fn from_pg_config() -> Option<PathBuf> {
    let output = Command::new("pg_config").arg("--bindir").output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn newest_first((parent, prefix): (&str, &str)) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let mut found: Vec<(u32, PathBuf)> = entries
        .filter_map(|entry| {
            let version = entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?;
            Some((version, entry.path().join("bin")))
        })
        .collect();
    found.sort_by_key(|(version, _)| Reverse(*version));
    found.into_iter().map(|(_, bin)| bin).collect()
}
