//! The running example, and its database.

use std::process::Stdio;
use std::time::Duration;

use idem_test_servers::TestDatabase;
use reqwest::{Client, Method};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

pub struct Service {
    process: Child,
    url: String,
    client: Client,
    pub database: TestDatabase,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub body: Value,
    pub replayed: bool,
}

pub fn event(id: &str, wallet: &str, cents: i64) -> Value {
    json!({ "id": id, "payment": { "wallet": wallet, "cents": cents } })
}

impl Service {
    pub async fn start() -> Self {
        let database = TestDatabase::new().await;
        let url = database.url().to_owned();
        Self::start_on(database, &url).await
    }

    pub async fn start_on(database: TestDatabase, database_url: &str) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_example-sqlx"));
        command.env("DATABASE_URL", database_url).env("PORT", "0");
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let line = lines.next_line().await.unwrap().expect("the example did not start");
        let url = line.strip_prefix("listening on ").unwrap().to_owned();
        let client = Client::builder().no_proxy().timeout(Duration::from_secs(60)).build().unwrap();
        Self { process, url, client, database }
    }

    pub async fn stop(mut self) -> TestDatabase {
        self.process.kill().await.unwrap();
        self.database
    }

    pub async fn send(&self, method: Method, path: &str, key: &str, body: Value) -> Answer {
        let request = self.client.request(method, format!("{}{path}", self.url));
        let request = request.header("Content-Type", "application/json");
        let request = request.header("Idempotency-Key", key).body(body.to_string());
        let response = request.send().await.unwrap();
        let status = response.status().as_u16();
        let replayed = response.headers().contains_key("idempotent-replayed");
        let text = response.text().await.unwrap();
        Answer { status, body: serde_json::from_str(&text).unwrap_or(text.into()), replayed }
    }

    /// Opens a wallet, and makes a deposit unless `cents` is zero.
    pub async fn open(&self, tenant: &str, wallet: &str, cents: i64) {
        let path = format!("/tenants/{tenant}/wallets/{wallet}");
        assert_eq!(self.send(Method::PUT, &path, "", Value::Null).await.status, 204);
        if cents != 0 {
            let report = self.deliver(tenant, &[event(wallet, wallet, cents)]).await;
            assert_eq!(report["applied"], json!([wallet]));
        }
    }

    pub async fn balances(&self, tenant: &str) -> Value {
        self.send(Method::GET, &format!("/tenants/{tenant}/wallets"), "", Value::Null).await.body
    }

    pub async fn transfer(
        &self,
        tenant: &str,
        key: &str,
        [from, to]: [&str; 2],
        cents: i64,
    ) -> Answer {
        let body = json!({ "from": from, "to": to, "cents": cents });
        self.send(Method::POST, &format!("/tenants/{tenant}/transfers"), key, body).await
    }

    pub async fn deliver(&self, tenant: &str, events: &[Value]) -> Value {
        let path = format!("/tenants/{tenant}/webhooks");
        let answer = self.send(Method::POST, &path, "", events.into()).await;
        assert_eq!(answer.status, 200, "{answer:?}");
        answer.body
    }

    pub async fn count(&self, rows: &str) -> i64 {
        let sql = format!("SELECT count(*) FROM {rows}");
        self.database.connect().await.query_one(&sql, &[]).await.unwrap().get(0)
    }

    /// How many entries there are, and how many requests the ledger has.
    pub async fn rows(&self) -> (i64, i64) {
        (self.count("sqlx_entries").await, self.count("idem_requests").await)
    }
}

impl Answer {
    #[track_caller]
    pub fn assert_refused(&self, code: &str) {
        assert_eq!((self.status, self.body["code"].as_str()), (422, Some(code)), "{self:?}");
    }
}
