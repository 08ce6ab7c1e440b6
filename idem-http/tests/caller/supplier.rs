//! A supplier that answers from a script, byte for byte.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub const REPLAYED: &str = "idempotent-replayed: true\r\n";
pub const RETRY: &str = "Stripe-Should-Retry: true\r\n";
pub const NO_RETRY: &str = "Stripe-Should-Retry: false\r\n";

#[derive(Clone)]
pub enum Act {
    /// Writes this and hangs up.
    Write(Vec<u8>),
    /// Writes this and waits for the caller to hang up.
    Stall(Vec<u8>),
    /// Works out what to do from the request.
    Serve(Arc<dyn Fn(&Seen) -> Act + Send + Sync>),
}

pub const LOST: Act = Act::Write(Vec::new());

pub fn reply(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Act {
    let length = body.as_ref().len();
    let head = format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n"
    );
    Act::Write([head.as_bytes(), body.as_ref()].concat())
}

pub fn problem(status: u16, code: &str) -> Act {
    reply(status, "", format!(r#"{{"code":"{code}"}}"#))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub head: String,
    pub body: String,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn key(&self) -> &str {
        self.header("idempotency-key").unwrap()
    }
}

#[derive(Clone)]
pub struct Script {
    pub url: String,
    /// A port of this test's, which refuses connections.
    pub closed_url: String,
    _closed: Arc<TcpSocket>,
    acts: Arc<Mutex<VecDeque<Act>>>,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Script {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let closed = TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let script = Self {
            url: format!("http://{}/orders", listener.local_addr().unwrap()),
            closed_url: format!("http://{}/orders", closed.local_addr().unwrap()),
            _closed: closed.into(),
            acts: Arc::default(),
            seen: Arc::default(),
        };
        let serving = script.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(BufReader::new(socket)));
            }
        });
        script
    }

    async fn serve(self, mut socket: BufReader<TcpStream>) -> std::io::Result<()> {
        let mut seen = Seen { head: String::new(), body: String::new() };
        while socket.read_line(&mut seen.head).await? > 2 {}
        let length = seen.header("content-length").map_or(0, |length| length.parse().unwrap());
        (&mut socket).take(length).read_to_string(&mut seen.body).await?;
        self.seen.lock().unwrap().push(seen.clone());
        let mut act = self.acts.lock().unwrap().pop_front().unwrap_or(LOST);
        loop {
            match &act {
                Act::Serve(answer) => act = answer(&seen),
                Act::Write(bytes) | Act::Stall(bytes) => break socket.write_all(bytes).await?,
            }
        }
        if let Act::Stall(_) = act {
            socket.read_u8().await?;
        }
        Ok(())
    }

    pub fn then(&self, act: Act) {
        self.acts.lock().unwrap().push_back(act);
    }

    /// The requests since this was last called.
    pub fn seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}
