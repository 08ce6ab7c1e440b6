//! One worker process, seen from the drill.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use idem_test_servers::Watchdog;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::lock::lock;
use super::messages::{Attempt, Backend, Call, FromWorker, Reply, Route, SET_UP, SetUp, ToWorker};
use super::tally::{Branch, TALLY};

/// Far above every limit that the workers give the ledger.
const LONGEST_WAIT: Duration = Duration::from_secs(90);

/// What answers a worker's calls.
pub trait World: Send + Sync + 'static {
    fn answer(&self, call: Call, worker: &Arc<Process>) -> impl Future<Output = bool> + Send;
}

pub struct Process {
    pub route: Route,
    child: tokio::sync::Mutex<Child>,
    input: mpsc::UnboundedSender<ToWorker>,
    /// `None` once its output has closed.
    waiting: Mutex<Option<HashMap<i64, oneshot::Sender<Vec<Reply>>>>>,
    struck: tokio::sync::Mutex<()>,
    killed: AtomicBool,
    stopped: AtomicBool,
}

/// Resumes a stopped worker when it is dropped or the drill dies. Only then can the worker notice
/// that its input has closed.
pub struct Stopped {
    _resume: Watchdog,
    process: Arc<Process>,
}

impl Process {
    pub fn spawn(set_up: &SetUp, outside: &Arc<impl World>) -> Result<Arc<Self>> {
        let mut child = Command::new(own_program()?)
            .arg("drill-worker")
            .env(SET_UP, serde_json::to_string(set_up)?)
            .env("TOKIO_WORKER_THREADS", "2")
            // A backtrace would make a refusal too slow to share a commit.
            .env("RUST_LIB_BACKTRACE", "0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("cannot start a worker")?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let (input, queued) = mpsc::unbounded_channel();
        let process = Arc::new(Self {
            route: set_up.route,
            child: child.into(),
            input,
            waiting: Mutex::new(Some(HashMap::new())),
            struck: ().into(),
            killed: false.into(),
            stopped: false.into(),
        });
        tokio::spawn(write(queued, stdin));
        tokio::spawn(process.clone().read(stdout, outside.clone()));
        Ok(process)
    }

    pub fn send(&self, message: ToWorker) {
        let _ = self.input.send(message);
    }

    /// Gives a reply for each attempt. Several go as a batch.
    pub async fn ask(&self, attempts: &[Attempt]) -> Vec<Reply> {
        let (reply, replied) = oneshot::channel();
        // With no one to wait for, the sender is dropped here.
        lock(&self.waiting).as_mut().map(|waiting| waiting.insert(attempts[0].number, reply));
        self.send(match attempts {
            [attempt] => ToWorker::Attempt(*attempt),
            _ => ToWorker::Batch(attempts.into()),
        });
        let to_all = match timeout(LONGEST_WAIT, replied).await {
            Ok(Ok(replies)) if replies.len() == attempts.len() => return replies,
            Ok(Ok(replies)) => Reply::Fatal(format!("there were {} replies", replies.len())),
            Ok(Err(_)) if self.killed.load(SeqCst) => Reply::Silence,
            Ok(Err(_)) => Reply::Fatal("the worker died by itself".into()),
            Err(_) => Reply::Fatal(format!("there was no reply in {LONGEST_WAIT:?}")),
        };
        vec![to_all; attempts.len()]
    }

    pub fn is_running(&self) -> bool {
        !self.killed.load(SeqCst) && !self.stopped.load(SeqCst)
    }

    /// The right to signal it, unless another fault has that.
    pub fn reserve(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        self.struck.try_lock().ok().filter(|_| self.is_running())
    }

    /// Sends SIGKILL, and waits for the end.
    pub async fn kill(&self) -> Result<()> {
        let mut child = self.child.lock().await;
        if !self.killed.swap(true, SeqCst) {
            ensure!(child.try_wait()?.is_none(), "a worker died by itself");
            child.kill().await?;
        }
        Ok(())
    }

    /// Sends SIGSTOP.
    pub async fn stop(self: &Arc<Self>) -> Result<Stopped> {
        let id = self.child.lock().await.id().context("the worker has ended")?.to_string();
        let resume = Watchdog::spawn(r#"kill -CONT "$1""#, &id)?;
        let mut stop = Command::new("/bin/sh");
        resume.wait_for(stop.args(["-c", r#"kill -STOP "$1""#, "sh", &id]).as_std_mut())?;
        self.stopped.store(true, SeqCst);
        ensure!(stop.status().await?.success(), "cannot stop worker {id}");
        Ok(Stopped { _resume: resume, process: self.clone() })
    }

    async fn read(self: Arc<Self>, stdout: ChildStdout, outside: Arc<impl World>) {
        let mut lines = BufReader::new(stdout).lines();
        while let Ok(Some(line)) = lines.next_line().await
            && let Ok(message) = serde_json::from_str(&line)
        {
            match message {
                FromWorker::Replies(number, replies) => {
                    let client = lock(&self.waiting).as_mut().and_then(|all| all.remove(&number));
                    let _ = client.map(|client| client.send(replies));
                }
                FromWorker::Shared(members) => {
                    TALLY.reach_many(Backend::Sqlite, Branch::Shared, members)
                }
                FromWorker::Call(number, call) => {
                    let (process, outside) = (self.clone(), outside.clone());
                    tokio::spawn(async move {
                        let yes = outside.answer(call, &process).await;
                        process.send(ToWorker::Answer(number, yes));
                    });
                }
            }
        }
        *lock(&self.waiting) = None;
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        self.process.stopped.store(false, SeqCst);
    }
}

async fn write(mut queued: mpsc::UnboundedReceiver<ToWorker>, mut stdin: ChildStdin) -> Result<()> {
    let mut messages = Vec::new();
    while queued.recv_many(&mut messages, 64).await > 0 {
        let mut bytes = Vec::new();
        for message in messages.drain(..) {
            serde_json::to_writer(&mut bytes, &message)?;
            bytes.push(b'\n');
        }
        stdin.write_all(&bytes).await?;
    }
    Ok(())
}

/// On Linux, one that a build during the drill cannot replace.
fn own_program() -> std::io::Result<std::path::PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
