//! What SQLite did to its files and what clients were told, in one order.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

/// An event names a file by its place here. SQLite rebuilds the `-shm` from the log.
pub const FILES: [&str; 2] = ["shop.db", "shop.db-wal"];

pub const KINDS: [Kind; 5] =
    [Kind::Answer, Kind::Replay, Kind::Refusal, Kind::Mismatch, Kind::Read];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Answer,
    Replay,
    /// A handler's error, which names the order that has the seat.
    Refusal,
    /// The key has been used with another payload.
    Mismatch,
    /// The newest order, on a connection outside the store.
    Read,
}

/// That the key has an order, and if it is known, which attempt wrote it.
#[derive(Clone, Copy, Debug)]
pub struct Told {
    pub kind: Kind,
    pub key: i64,
    pub attempt: Option<i64>,
}

pub enum Change {
    Write { at: usize, bytes: Vec<u8> },
    Truncate { length: usize },
}

pub enum Event {
    Change {
        file: usize,
        change: Change,
    },
    /// Its end. It covers only the events before `began`.
    Sync {
        file: usize,
        began: usize,
    },
    Told(Told),
}

#[derive(Default)]
pub struct Tape {
    events: Mutex<Vec<Event>>,
    changes: AtomicI64,
}

impl Tape {
    pub fn push(&self, event: Event) {
        if matches!(event, Event::Change { .. }) {
            self.changes.fetch_add(1, SeqCst);
        }
        self.events.lock().unwrap().push(event);
    }

    pub fn position(&self) -> usize {
        self.events.lock().unwrap().len()
    }

    /// Two handlers that see the same number have had no commit between them.
    pub fn changes(&self) -> i64 {
        self.changes.load(SeqCst)
    }

    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut self.events.lock().unwrap())
    }
}
