//! Runs an example's real binary, and reads its database without the example's own code.

use std::process::{Command, Output};

use idem::sqlite::rusqlite::{Connection, Row, types::Value};
use tempfile::TempDir;

pub struct Db(TempDir);

impl Db {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> String {
        self.0.path().join("my data.db").display().to_string()
    }

    pub fn run(&self) -> Output {
        run(&["--database", &self.path()])
    }

    /// Each row, with a space between its columns.
    pub fn query(&self, sql: &str) -> Vec<String> {
        let connection = Connection::open(self.path()).unwrap();
        let mut statement = connection.prepare(sql).unwrap();
        let columns = 0..statement.column_count();
        let cell = |row: &Row, column: usize| match row.get_unwrap(column) {
            Value::Text(text) => text,
            Value::Integer(number) => number.to_string(),
            other => format!("{other:?}"),
        };
        let text = |row: &Row| Ok(Vec::from_iter(columns.clone().map(|i| cell(row, i))).join(" "));
        statement.query_map([], text).unwrap().map(Result::unwrap).collect()
    }
}

/// Runs the binary, and checks that it left no file in its working or temporary folder.
pub fn run(arguments: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!(concat!("CARGO_BIN_EXE_", env!("CARGO_PKG_NAME"))));
    command.args(arguments).current_dir(&folder).env("TMPDIR", folder.path());
    let output = command.output().unwrap();
    let left: Vec<_> = folder.path().read_dir().unwrap().collect();
    assert!(left.is_empty(), "files were left behind: {left:?}");
    output
}

/// The table of a run that succeeded, without its padding or its scenes' titles.
pub fn table(output: &Output) -> Vec<String> {
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    let cells = |line: &str| {
        Vec::from_iter(line.split("  ").map(str::trim).filter(|cell| !cell.is_empty())).join(" | ")
    };
    lines.filter(|line| line.starts_with(' ')).map(cells).collect()
}

/// What a run that failed, without a panic, said.
pub fn failure(output: &Output) -> &str {
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    str::from_utf8(&output.stderr).unwrap()
}
