//! Runs an example's real binary, and reads its database without the example's own code.
//! Each example's tests include this file, and name their binary `BINARY`.

use std::process::{Command, Output};

use idem::postgres::tokio_postgres::SimpleQueryMessage;
use idem::sqlite::rusqlite::{Connection, types::Value};
use idem_test_servers::TestDatabase;
use tempfile::TempDir;

/// Makes a test on each database out of `async fn name(Db)`.
macro_rules! on_both_databases {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn sqlite() {
                super::$name(crate::harness::Db::Sqlite(tempfile::tempdir().unwrap())).await;
            }

            #[tokio::test]
            async fn postgres() {
                let database = idem_test_servers::TestDatabase::new().await;
                super::$name(crate::harness::Db::Postgres(database)).await;
            }
        }
    )*};
}
pub(crate) use on_both_databases;

pub enum Db {
    Sqlite(TempDir),
    Postgres(TestDatabase),
}

impl Db {
    pub fn location(&self) -> String {
        match self {
            Self::Sqlite(folder) => folder.path().join("my data.db").display().to_string(),
            Self::Postgres(database) => database.url().to_owned(),
        }
    }

    pub fn run(&self) -> Output {
        run(&["--database", &self.location()])
    }

    /// Each row, with a space between its columns.
    pub async fn query(&self, sql: &str) -> Vec<String> {
        let rows: Vec<Vec<String>> = match self {
            Self::Sqlite(_) => {
                let connection = Connection::open(self.location()).unwrap();
                let mut statement = connection.prepare(sql).unwrap();
                let columns = 0..statement.column_count();
                let text = |value| match value {
                    Value::Text(text) => text,
                    Value::Integer(number) => number.to_string(),
                    other => format!("{other:?}"),
                };
                let rows = statement
                    .query_map([], |row| columns.clone().map(|i| row.get(i).map(text)).collect());
                rows.unwrap().map(Result::unwrap).collect()
            }
            Self::Postgres(database) => {
                let messages = database.connect().await.simple_query(sql).await.unwrap();
                let rows = messages.iter().filter_map(|message| match message {
                    SimpleQueryMessage::Row(row) => {
                        Some((0..row.len()).map(|i| row.get(i).unwrap_or("Null").into()).collect())
                    }
                    _ => None,
                });
                rows.collect()
            }
        };
        rows.iter().map(|columns| columns.join(" ")).collect()
    }
}

/// Runs the binary, and checks that it left no file in its working or temporary folder.
pub fn run(arguments: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(crate::BINARY)
        .args(arguments)
        .current_dir(&folder)
        .env("TMPDIR", folder.path())
        .env("RUST_BACKTRACE", "1")
        .output()
        .unwrap();
    let left: Vec<_> = folder.path().read_dir().unwrap().collect();
    assert!(left.is_empty(), "files were left behind: {left:?}");
    output
}

/// The table of a run that succeeded, without its padding or its scenes' titles.
pub fn table(output: &Output) -> Vec<String> {
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    let cells = |line: &str| {
        let cells = line.split("  ").map(str::trim).filter(|cell| !cell.is_empty());
        cells.collect::<Vec<_>>().join(" | ")
    };
    lines.filter(|line| line.starts_with(' ')).map(cells).collect()
}

/// The one line that a failed run printed.
pub fn failure(output: &Output) -> &str {
    let message = str::from_utf8(&output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{output:?}");
    assert!(message.starts_with("error: ") && message.lines().count() == 1, "{message}");
    message
}
