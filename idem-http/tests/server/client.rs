//! HTTP by hand, so that a test chooses and sees every byte.

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const ORDER: &str = r#"{"sku":"SECRET","quantity":5}"#;
pub const PATIENCE: Duration = Duration::from_secs(60);

/// `line` is a method and a target. `headers` end in CRLF.
pub fn request(line: &str, headers: &str, body: &str) -> String {
    format!(
        "{line} HTTP/1.1\r\nHost: shop\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: {}\r\n{headers}\r\n{body}",
        body.len()
    )
}

pub fn keyed(line: &str, key: &str, body: &str) -> String {
    request(line, &format!("Idempotency-Key: {key}\r\n"), body)
}

/// A POST with a body of any type.
pub fn typed(path: &str, key: &str, content_type: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "POST {path} HTTP/1.1\r\nHost: shop\r\nConnection: close\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nIdempotency-Key: {key}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

pub fn order(key: &str) -> String {
    keyed("POST /orders", key, ORDER)
}

pub struct Pending(TcpStream);

impl Pending {
    pub async fn send(address: SocketAddr, request: &[u8]) -> Self {
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_all(request).await.unwrap();
        Self(socket)
    }

    /// Hangs up, and waits until the server has dropped the connection too.
    pub async fn hang_up(mut self) {
        self.0.shutdown().await.unwrap();
        let _ = tokio::time::timeout(PATIENCE, self.0.read_u8()).await.unwrap();
    }

    pub async fn response(mut self) -> Response {
        let mut all = Vec::new();
        tokio::time::timeout(PATIENCE, self.0.read_to_end(&mut all)).await.unwrap().unwrap();
        let end = all.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
        let (head, bytes) = (str::from_utf8(&all[..end]).unwrap(), all[end + 4..].to_vec());
        let headers = head.lines().skip(1).filter(|line| !line.starts_with("date:"));
        let mut headers = Vec::from_iter(headers.map(String::from));
        headers.sort_by(|a, b| a.split(':').next().cmp(&b.split(':').next()));
        let body = String::from_utf8_lossy(&bytes).into();
        Response { status: head[9..12].parse().unwrap(), headers, body, bytes }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Response {
    pub status: u16,
    /// All but the date, by name.
    headers: Vec<String>,
    pub body: String,
    pub bytes: Vec<u8>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.all(name).first().copied()
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).collect()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn is_replay(&self) -> bool {
        self.header("idempotent-replayed") == Some("true")
    }

    #[track_caller]
    pub fn assert_created(&self) {
        assert_eq!((self.status, self.header("idempotent-replayed")), (201, None), "{self:?}");
    }

    #[track_caller]
    pub fn assert_replay_of(mut self, first: &Self) {
        assert!(self.is_replay(), "{self:?}");
        self.headers.retain(|line| !line.starts_with("idempotent-replayed"));
        assert_eq!(&self, first);
    }

    /// A problem that another attempt cannot mend.
    #[track_caller]
    pub fn assert_problem(&self, status: u16, code: &str) {
        self.assert_document(status, code);
        assert_eq!(self.header("retry-after"), None);
    }

    #[track_caller]
    pub fn assert_try_again(&self, status: u16, code: &str) {
        self.assert_document(status, code);
        assert_eq!(self.header("retry-after"), Some("1"));
    }

    #[track_caller]
    fn assert_document(&self, status: u16, code: &str) {
        let json = self.json();
        assert_eq!((self.status, json["code"].as_str()), (status, Some(code)), "{self:?}");
        assert_eq!(json["status"], status);
        assert_eq!(json["type"], format!("urn:idem:problem:{code}"));
        assert!(json["title"].is_string() && json["detail"].is_string());
        assert_eq!(self.header("content-type"), Some("application/problem+json"));
        assert_eq!(self.header("cache-control"), Some("no-store"));
        // Every payload and result here holds the first; the rest would come from a database.
        for word in ["SECRET", "SELECT", "INSERT", "SQL", "idem_", "orders", "offers", "constraint"]
        {
            assert!(!self.body.contains(word), "{self:?}");
        }
    }
}
