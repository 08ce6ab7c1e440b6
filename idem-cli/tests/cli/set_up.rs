//! `migrate`, `schema` and `completions`.

use std::fs;

use idem::sqlite::rusqlite::Connection;
use idem_test_servers::TestDatabase;

use crate::run::{Run, idem};

const LEDGER_COMMANDS: [&str; 8] = [
    "lookup --account A7 --operation buy K1",
    "void --account A7 --operation buy K1",
    "search --account A7 order/1",
    "list --account A7",
    "stats",
    "sweep",
    "erase --account A7 --yes",
    "forget --older-than 1d",
];

#[test]
fn a_mistyped_path_creates_no_database() {
    let folder = tempfile::tempdir().unwrap();
    // What is already there is a path, however much it looks like part of a URL.
    let inner = folder.path().join("me@home");
    fs::create_dir(&inner).unwrap();
    let on = |arguments: &str| {
        let mut command = idem(arguments.split(' '));
        command.env("DATABASE_URL", inner.join("shop.db"));
        command
    };
    for arguments in LEDGER_COMMANDS.into_iter().chain(["migrate"]) {
        assert!(on(arguments).refusal("shop.db").contains("migrate --create"));
    }
    assert_eq!(on("schema").text(), idem::sqlite::SCHEMA);
    assert_eq!(fs::read_dir(&inner).unwrap().count(), 0);

    on("migrate --create").text();
    on("migrate").text();
    assert_eq!(on("stats --json").json()["total"], 0);
}

#[tokio::test]
async fn only_migrate_adds_a_ledger_to_a_database() {
    let (folder, server) = (tempfile::tempdir().unwrap(), TestDatabase::new().await);
    let file = folder.path().join("shop.db");
    Connection::open(&file).unwrap().execute_batch("CREATE TABLE orders (id)").unwrap();
    let before = fs::read(&file).unwrap();
    for database in [server.url(), file.to_str().unwrap()] {
        for arguments in LEDGER_COMMANDS {
            idem(arguments.split(' ')).env("DATABASE_URL", database).refusal("idem migrate");
        }
        assert_eq!(fs::read(&file).unwrap(), before);
        idem(["migrate", "--database", database]).text();
        assert_eq!(idem(["stats", "--json", "--database", database]).json()["total"], 0);
    }
}

#[test]
fn schema_and_completions_need_no_connection() {
    assert_eq!(idem(["schema", "sqlite"]).text(), idem::sqlite::SCHEMA);
    assert_eq!(idem(["schema", "postgres", "--json"]).json()["sql"], idem::postgres::SCHEMA);
    assert_eq!(idem(["schema", "--database", "postgres://"]).text(), idem::postgres::SCHEMA);
    let upgrade = idem(["schema", "postgres", "--from", "1"]).text();
    assert_eq!(Some(&*upgrade), idem::postgres::upgrade_from(1));
    idem(["schema", "sqlite", "--from", "4"]).refusal("no such format");
    idem(["schema"]).refusal("schema sqlite");
    idem(["stats"]).env("DATABASE_URL", "").refusal("--database");
    for shell in ["bash", "zsh", "fish"] {
        assert!(idem(["completions", shell]).text().contains("older-than"));
    }
}
