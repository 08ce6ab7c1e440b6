//! A database for shops to share, seen from outside them.

use std::time::Duration;

use idem::postgres::tokio_postgres::Client;
use idem::sqlite::rusqlite::Connection;
use idem_test_servers::TestDatabase;
use tempfile::TempDir;

pub enum Database {
    Sqlite(TempDir),
    Postgres(Box<Client>, TestDatabase),
}

impl Database {
    pub async fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    pub async fn postgres() -> Self {
        let database = TestDatabase::new().await;
        Self::Postgres(Box::new(database.connect().await), database)
    }

    pub fn argument(&self) -> String {
        match self {
            Self::Sqlite(folder) => folder.path().join("shop.db").to_str().unwrap().into(),
            Self::Postgres(_, database) => database.url().into(),
        }
    }

    pub async fn run(&self, sql: &str) {
        match self {
            Self::Sqlite(_) => {
                Connection::open(self.argument()).unwrap().execute_batch(sql).unwrap()
            }
            Self::Postgres(client, _) => client.batch_execute(sql).await.unwrap(),
        }
    }

    pub async fn count(&self, rows: &str) -> i64 {
        let sql = format!("SELECT count(*) FROM {rows}");
        match self {
            Self::Sqlite(_) => {
                let connection = Connection::open(self.argument()).unwrap();
                connection.query_one(&sql, [], |row| row.get(0)).unwrap()
            }
            Self::Postgres(client, _) => client.query_one(&sql, &[]).await.unwrap().get(0),
        }
    }

    /// The test's own time limit bounds this.
    pub async fn wait_for(&self, count: i64, rows: &str) {
        while self.count(rows).await != count {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
