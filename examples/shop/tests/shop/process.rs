//! A shop in a process of its own, and requests to it.

use std::process::Stdio;

use reqwest::{Client, Method, RequestBuilder, header::HeaderMap};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::database::Database;

pub const ORDER: &str = r#"{"sku":"FILTER-5","quantity":5}"#;

pub fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_example-shop"));
    command.kill_on_drop(true);
    command
}

pub struct Shop {
    pub process: Child,
    pub url: String,
    client: Client,
}

impl Shop {
    pub async fn start(database: &Database, more: &[&str]) -> Self {
        Self::run(command().args(more), database).await
    }

    pub async fn run(command: &mut Command, database: &Database) -> Self {
        Self::run_on(command, &database.argument()).await
    }

    pub async fn run_on(command: &mut Command, database: &str) -> Self {
        command.args(["--database", database, "--listen", "127.0.0.1:0"]);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let line = lines.next_line().await.unwrap().expect("the shop did not start");
        let url = line.strip_prefix("listening on ").unwrap().into();
        Self { process, url, client: Client::builder().no_proxy().build().unwrap() }
    }

    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub async fn ask(&self, account: &str, method: Method, path: &str) -> Response {
        send(self.anonymous(method, path).bearer_auth(format!("demo-{account}"))).await
    }

    pub async fn order(&self, account: &str, key: &str, body: &str) -> Response {
        let post = self.anonymous(Method::POST, "/orders").bearer_auth(format!("demo-{account}"));
        let post = post.header("Idempotency-Key", key).header("Content-Type", "application/json");
        send(post.body(body.to_owned())).await
    }
}

pub async fn send(request: RequestBuilder) -> Response {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Response { status, headers, body: response.text().await.unwrap() }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Response {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn is_replay(&self) -> bool {
        self.headers.contains_key("idempotent-replayed")
    }

    #[track_caller]
    pub fn assert_problem(&self, status: u16, code: &str) {
        assert_eq!((self.status, self.json()["code"].as_str()), (status, Some(code)), "{self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert!(!self.body.contains("FILTER") && !self.body.contains("SELECT"), "{self:?}");
    }
}
