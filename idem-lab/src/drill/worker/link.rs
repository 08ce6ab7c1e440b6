//! A worker's end of its pipes.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use tokio::sync::oneshot;

use crate::drill::lock::lock;
use crate::drill::messages::{Call, FromWorker, ToWorker};

static CALLS: LazyLock<Mutex<HashMap<u64, oneshot::Sender<bool>>>> = LazyLock::new(Mutex::default);
static NEXT_CALL: AtomicU64 = AtomicU64::new(0);

pub fn send(message: &FromWorker) {
    let text = serde_json::to_string(message).expect("messages are plain data") + "\n";
    if io::stdout().write_all(text.as_bytes()).is_err() {
        std::process::exit(0);
    }
}

pub async fn call(call: Call) -> bool {
    let (number, (answer, answered)) = (NEXT_CALL.fetch_add(1, Relaxed), oneshot::channel());
    lock(&CALLS).insert(number, answer);
    send(&FromWorker::Call(number, call));
    answered.await.unwrap_or(false)
}

/// Blocks, and ends the process when the drill has gone, however it went.
pub fn listen(handle: impl Fn(ToWorker)) -> ! {
    let messages = io::stdin().lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
    for message in messages {
        match message {
            ToWorker::Answer(number, yes) => {
                // The caller may have run out of time.
                let _ = lock(&CALLS).remove(&number).map(|answer| answer.send(yes));
            }
            other => handle(other),
        }
    }
    std::process::exit(0)
}
