//! A TCP proxy that counts, delays, pauses and loses a database's traffic.

use std::future::pending;
use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};
use url::Url;

use crate::BACKGROUND;

const CHUNK_BYTES: usize = 64 * 1024;
const CHUNKS_IN_FLIGHT: usize = 1024;

/// How long the server has to finish and hang up, once it has been sent everything.
const HANG_UP_LIMIT: Duration = Duration::from_secs(5);

/// What happens to a connection at the chunk that [`Proxy::arm`] waits for.
///
/// From then on no reply reaches the client, and no later chunk reaches the server. A cut reaches
/// the client once the server has dealt with what it got and hung up (or after five seconds), so a
/// test that sees the error can read the outcome at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The chunk is lost, and both sockets close.
    CutBefore,
    /// The server processes the chunk, and both sockets close.
    CutAfter,
    /// The chunk is lost, and both sockets stay open and silent until the proxy drops.
    StallBefore,
    /// The server processes the chunk, and both sockets stay open and silent until the proxy drops.
    StallAfter,
}

/// A proxy on 127.0.0.1 in front of a test database. Dropping it closes its connections.
#[derive(Debug)]
pub struct Proxy {
    url: String,
    controls: Arc<Controls>,
    task: AbortHandle,
}

impl Proxy {
    /// Starts a proxy for the server that `url` names.
    ///
    /// # Panics
    ///
    /// If `url` has no host, or no loopback port is free.
    pub async fn start(url: &str) -> Self {
        let started = BACKGROUND.spawn(Self::listen(url.to_owned())).await;
        started
            .expect("starting a proxy panicked")
            .unwrap_or_else(|error| panic!("cannot start a proxy: {error:#}"))
    }

    /// The URL given to [`start`](Self::start), through the proxy.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// How often a reply has reached a client that had sent something since the last one.
    ///
    /// The count covers all connections and their logins, so compare it before and after. Requests
    /// that are pipelined count as one provided that all are sent before the first reply arrives:
    /// use [`pause_replies_after`](Self::pause_replies_after) to make sure of it.
    pub fn round_trips(&self) -> u64 {
        self.controls.round_trips.load(SeqCst)
    }

    /// Delays traffic by `latency` in each direction. Chunks that are sent together arrive together.
    pub fn set_latency(&self, latency: Duration) {
        *lock(&self.controls.latency) = latency;
    }

    /// Lets this many more round trips finish, and then keeps every reply until
    /// [`release_replies`](Self::release_replies). Requests still reach the server.
    pub fn pause_replies_after(&self, round_trips: u64) {
        let at = self.round_trips() + round_trips;
        self.controls.pause.send_replace(Some(Pause { at, reached: false }));
    }

    /// Returns once a reply is being kept, so that a client is certainly waiting for it.
    pub async fn reply_paused(&self) {
        let mut pause = self.controls.pause.subscribe();
        let _ = pause.wait_for(|pause| pause.is_some_and(|pause| pause.reached)).await;
    }

    /// Passes on the replies that were kept, and all later ones.
    pub fn release_replies(&self) {
        self.controls.pause.send_replace(None);
    }

    /// Makes `fault` happen once, to the next connection whose client sends `needle`.
    ///
    /// It replaces a fault that has not fired. A needle that is split over two chunks fires on the
    /// second.
    pub fn arm(&self, needle: &[u8], fault: Fault) {
        *lock(&self.controls.armed) = Some((needle.to_vec(), fault));
    }

    /// How many faults have fired.
    pub fn fired(&self) -> u64 {
        self.controls.fired.load(SeqCst)
    }

    async fn listen(url: String) -> Result<Self> {
        let mut url = Url::parse(&url)?;
        let host = url.host_str().context("the URL has no host")?;
        let server = format!("{host}:{}", url.port().unwrap_or(5432));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        url.set_host(Some("127.0.0.1"))?;
        url.set_port(Some(listener.local_addr()?.port())).ok().context("the URL takes no port")?;
        let controls = Arc::new(Controls::default());
        let task = tokio::spawn(accept(listener, server, controls.clone())).abort_handle();
        Ok(Self { url: url.into(), controls, task })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Debug, Default)]
struct Controls {
    latency: Mutex<Duration>,
    armed: Mutex<Option<(Vec<u8>, Fault)>>,
    round_trips: AtomicU64,
    fired: AtomicU64,
    pause: watch::Sender<Option<Pause>>,
}

#[derive(Debug, Clone, Copy)]
struct Pause {
    /// The count of round trips from which replies are kept.
    at: u64,
    reached: bool,
}

impl Controls {
    async fn wait_while_paused(&self) {
        let applies = |pause: &Pause| self.round_trips.load(SeqCst) >= pause.at;
        let paused = self.pause.send_if_modified(|pause| match pause {
            Some(pause) if applies(pause) => {
                pause.reached = true;
                true
            }
            _ => false,
        });
        if paused {
            let mut pause = self.pause.subscribe();
            let _ = pause.wait_for(|pause| !pause.is_some_and(|pause| pause.reached)).await;
        }
    }

    /// Takes the armed fault if its needle ends in `chunk`.
    fn fire(&self, previous: &[u8], chunk: &[u8]) -> Option<Fault> {
        let (_, fault) = lock(&self.armed).take_if(|(needle, _)| {
            let overlap = previous.len().min(needle.len().saturating_sub(1));
            let recent = [&previous[previous.len() - overlap..], chunk].concat();
            memchr::memmem::find(&recent, needle).is_some()
        })?;
        self.fired.fetch_add(1, SeqCst);
        Some(fault)
    }

    fn delay(&self, bytes: Vec<u8>) -> InFlight {
        let latency = *lock(&self.latency);
        InFlight { due: (!latency.is_zero()).then(|| Instant::now() + latency), bytes }
    }
}

struct InFlight {
    /// Absent without latency, since even an elapsed timer can wait for the next millisecond.
    due: Option<Instant>,
    bytes: Vec<u8>,
}

impl InFlight {
    async fn arrive(self) -> Vec<u8> {
        if let Some(due) = self.due {
            sleep_until(due).await;
        }
        self.bytes
    }
}

async fn accept(listener: TcpListener, server: String, controls: Arc<Controls>) {
    // Owned here, so that aborting this task aborts them all.
    let mut links = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while links.try_join_next().is_some() {}
        let link = Link {
            controls: controls.clone(),
            unanswered: AtomicBool::new(false),
            fault: OnceLock::new(),
        };
        links.spawn(link.run(client, server.clone()));
    }
}

/// One client's connection. Each direction reads ahead into a queue, so that delays overlap.
struct Link {
    controls: Arc<Controls>,
    unanswered: AtomicBool,
    fault: OnceLock<Fault>,
}

impl Link {
    async fn run(self, mut client: TcpStream, server: String) -> io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, mut to_server) = server.split();
        let requests = async {
            self.carry_requests(from_client, &mut to_server).await;
            self.wait_if_stalled().await;
            // Closing outright could reset the connection before the server has read the last chunk.
            let _ = to_server.shutdown().await;
            sleep(HANG_UP_LIMIT).await;
        };
        let replies = async {
            self.carry_replies(from_server, to_client).await;
            self.wait_if_stalled().await;
        };
        tokio::select! {
            () = requests => Ok(()),
            () = replies => Ok(()),
        }
    }

    async fn carry_requests(&self, mut from: ReadHalf<'_>, to: &mut WriteHalf<'_>) {
        let (queue, mut queued) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let read = async move {
            let mut previous = Vec::new();
            while self.fault.get().is_none()
                && let Some(chunk) = read_chunk(&mut from).await
            {
                self.unanswered.store(true, SeqCst);
                if let Some(fault) = self.controls.fire(&previous, &chunk) {
                    let _ = self.fault.set(fault);
                    if matches!(fault, Fault::CutBefore | Fault::StallBefore) {
                        break;
                    }
                }
                previous.clone_from(&chunk);
                let _ = queue.send(self.controls.delay(chunk)).await;
            }
        };
        let write = async {
            while let Some(chunk) = queued.recv().await {
                // If the server is gone, the other direction ends the link.
                let _ = to.write_all(&chunk.arrive().await).await;
            }
        };
        tokio::join!(read, write);
    }

    async fn carry_replies(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
        let (queue, mut queued) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let read = async move {
            while let Some(chunk) = read_chunk(&mut from).await {
                let _ = queue.send(self.controls.delay(chunk)).await;
            }
        };
        let write = async {
            while let Some(chunk) = queued.recv().await {
                let bytes = chunk.arrive().await;
                if self.fault.get().is_some() {
                    continue;
                }
                if self.unanswered.load(SeqCst) {
                    self.controls.wait_while_paused().await;
                }
                // Counted first, so that a client that has its reply sees the new count.
                if self.unanswered.swap(false, SeqCst) {
                    self.controls.round_trips.fetch_add(1, SeqCst);
                }
                let _ = to.write_all(&bytes).await;
            }
        };
        tokio::join!(read, write);
    }

    async fn wait_if_stalled(&self) {
        if let Some(Fault::StallBefore | Fault::StallAfter) = self.fault.get() {
            pending().await
        }
    }
}

/// The next bytes to arrive, or `None` once the peer is gone.
async fn read_chunk(from: &mut ReadHalf<'_>) -> Option<Vec<u8>> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    matches!(from.read_buf(&mut chunk).await, Ok(1..)).then_some(chunk)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
