//! A database that the library fills and the binary works on.

use std::process::Command;
use std::time::Duration;

use idem::postgres::PostgresStore;
use idem::postgres::deadpool_postgres::{Manager, Pool};
use idem::postgres::tokio_postgres::NoTls;
use idem::sqlite::{SqliteStore, rusqlite::Connection};
use idem::{DeliveryError, Error, Ledger, Message, Relay, RequestId, Scope, store::OutboxStore};
use idem_test_servers::TestDatabase;
use serde_json::value::RawValue;
use tempfile::TempDir;

use crate::run::idem;

pub struct Shop {
    pub database: String,
    pub backend: Backend,
}

pub enum Backend {
    Sqlite { store: SqliteStore, _folder: TempDir },
    Postgres { store: PostgresStore, _database: TestDatabase },
}

/// A request of the operation `buy`, whose payload is kept.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub account: &'a str,
    pub user: Option<&'a str>,
    pub key: &'a str,
    pub reference: &'a str,
    pub result: &'a str,
    pub window: Option<Duration>,
    /// It enqueues a follow-up to each.
    pub topics: &'a [&'a str],
}

impl<'a> Order<'a> {
    pub fn new(key: &'a str) -> Self {
        Self {
            account: "A7",
            user: None,
            key,
            reference: "order/1",
            result: "1",
            window: None,
            topics: &[],
        }
    }

    pub fn expired(key: &'a str) -> Self {
        Self { window: Some(Duration::ZERO), ..Self::new(key) }
    }

    async fn place(self, store: impl OutboxStore) -> Result<(), Error> {
        let ledger = Ledger::new(store).with_retention(self.window).with_payload_kept("buy");
        let scope =
            self.user.map_or(Scope::account(self.account), |u| Scope::user(self.account, u));
        let id = RequestId::new(scope, "buy", self.key)?;
        let outcome = ledger.execute(&id, &[u128::MAX], async |tx| {
            tx.set_reference(self.reference)?;
            self.topics.iter().try_for_each(|topic| tx.enqueue(topic, "secret body"))?;
            Ok(RawValue::from_string(self.result.into()).unwrap())
        });
        outcome.await.map(drop)
    }
}

async fn deliver(store: impl OutboxStore, topic: &str, answer: Result<(), &'static str>) -> String {
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let relay = Relay::new(&Ledger::new(store)).topic(topic, move |message: Message<String>| {
        assert_eq!(message.body, "secret body");
        sender.send(message.id).unwrap();
        async move { answer.map_err(DeliveryError::permanent) }
    });
    let mut id = None;
    let first = tokio::time::timeout(Duration::from_secs(60), async { id = received.recv().await });
    relay.run(first).await;
    id.expect("nothing was delivered")
}

impl Shop {
    pub async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let database = folder.path().join("shop.db").to_str().unwrap().to_owned();
        let store = SqliteStore::open(&database).await.unwrap();
        Self { database, backend: Backend::Sqlite { store, _folder: folder } }
    }

    pub async fn postgres() -> Self {
        let database = TestDatabase::new().await;
        let url = database.url().to_owned();
        let pool = Pool::builder(Manager::new(url.parse().unwrap(), NoTls)).build().unwrap();
        let store = PostgresStore::new(pool);
        store.migrate().await.unwrap();
        Self { database: url, backend: Backend::Postgres { store, _database: database } }
    }

    /// The binary on this database, with arguments split at spaces.
    pub fn idem(&self, line: &str) -> Command {
        idem(["--database", &self.database].into_iter().chain(line.split(' ')))
    }

    pub async fn attempt(&self, order: Order<'_>) -> Result<(), Error> {
        match &self.backend {
            Backend::Sqlite { store, .. } => order.place(store.clone()).await,
            Backend::Postgres { store, .. } => order.place(store.clone()).await,
        }
    }

    pub async fn place<'a>(&self, orders: impl IntoIterator<Item = Order<'a>>) {
        for order in orders {
            self.attempt(order).await.unwrap();
        }
    }

    /// Runs a relay until it has given `answer` to one of the topic's follow-ups, and gives its id.
    pub async fn deliver(&self, topic: &str, answer: Result<(), &'static str>) -> String {
        match &self.backend {
            Backend::Sqlite { store, .. } => deliver(store.clone(), topic, answer).await,
            Backend::Postgres { store, .. } => deliver(store.clone(), topic, answer).await,
        }
    }

    pub async fn edit(&self, sql: &str) {
        match &self.backend {
            Backend::Sqlite { .. } => {
                Connection::open(&self.database).unwrap().execute_batch(sql).unwrap()
            }
            Backend::Postgres { store, .. } => {
                store.pool().get().await.unwrap().batch_execute(sql).await.unwrap();
            }
        }
    }

    /// Each row's key and stored state, with a `+` if it still holds a result.
    pub async fn rows(&self) -> Vec<String> {
        let sql = "SELECT key || ' ' || state || CASE WHEN result IS NULL THEN '' ELSE '+' END
            FROM idem_requests ORDER BY key";
        self.column(sql).await
    }

    /// Each follow-up's key, topic and state, with a `+` if it still holds a body.
    pub async fn follow_ups(&self) -> Vec<String> {
        let sql = "SELECT key || ' ' || topic || ' ' || state || CASE WHEN body IS NULL THEN '' ELSE '+' END
            FROM idem_follow_ups ORDER BY position";
        self.column(sql).await
    }

    async fn column(&self, sql: &str) -> Vec<String> {
        match &self.backend {
            Backend::Sqlite { .. } => {
                let connection = Connection::open(&self.database).unwrap();
                let mut statement = connection.prepare(sql).unwrap();
                statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
            Backend::Postgres { store, .. } => {
                let rows = store.pool().get().await.unwrap().query(sql, &[]).await.unwrap();
                rows.iter().map(|row| row.get(0)).collect()
            }
        }
    }
}
