//! A second test process, to be configured through its environment, or killed.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use idem_test_servers::TestDatabase;
use tempfile::TempDir;

#[tokio::test]
#[ignore = "the body of a child process, not a test"]
async fn keep_a_database() {
    if std::env::var_os("IDEM_TEST_CHILD").is_some() {
        let database = TestDatabase::new().await;
        eprintln!("{}", database.url());
        std::io::stdin().read_line(&mut String::new()).unwrap();
    }
}

/// A process that keeps a test database until its input closes.
pub struct TestProcess {
    child: Child,
    temp: TempDir,
}

impl TestProcess {
    pub fn spawn(variables: &[(&str, &str)]) -> Self {
        let temp = tempfile::tempdir().unwrap();
        fs::set_permissions(&temp, Permissions::from_mode(0o755)).unwrap();
        let child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "child::keep_a_database", "--ignored", "--nocapture"])
            .env("IDEM_TEST_CHILD", "1")
            .env("TMPDIR", temp.path())
            .env_remove("IDEM_TEST_POSTGRES_URL")
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        Self { child, temp }
    }

    /// The URL of its database, or else all that it printed.
    pub fn url(&mut self) -> Result<String, String> {
        let mut printed = String::new();
        for line in BufReader::new(self.child.stderr.as_mut().unwrap()).lines() {
            match line.unwrap() {
                url if url.starts_with("postgres") => return Ok(url),
                line => printed.extend([&line, "\n"]),
            }
        }
        Err(printed)
    }

    pub fn has_files(&self) -> bool {
        fs::read_dir(&self.temp).unwrap().next().is_some()
    }

    pub fn finish(&mut self) {
        assert!(self.child.wait().unwrap().success());
    }

    /// Signals its whole group, as a terminal or a test runner would.
    pub fn signal(&mut self, signal: &str) {
        let kill = format!("kill -{signal} -{}", self.child.id());
        assert!(Command::new("/bin/sh").args(["-c", &kill]).status().unwrap().success());
        self.child.wait().unwrap();
    }
}

impl Drop for TestProcess {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
