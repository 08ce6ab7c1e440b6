//! Going through many records a chunk at a time, in constant memory.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::SystemTime;

use crate::ledger::settings::bounded;
use crate::ledger::{Ledger, nesting};
use crate::model::{Error, RequestId, Scope, State};
use crate::store::{CHUNK_ROWS, Change, Entry, RecordStore, Scan, Selection};

/// The most bytes of contents to change in one transaction. Dropping large results takes time,
/// during which SQLite's other writers wait.
const CHUNK_BYTES: u64 = 4 << 20;

/// The smallest chunk that a walk shrinks to while it seeks an operation or a key.
const SEEKING_ROWS: u32 = 8;

/// The records of a scope, or of the whole ledger, by id.
pub(crate) struct Walk<'a, S> {
    ledger: &'a Ledger<S>,
    scope: Option<&'a Scope>,
    only: Option<Only<'a>>,
    operation: Option<&'a str>,
    /// The size of the next chunk.
    rows: u32,
    /// `None` at the end.
    after: Option<RequestId>,
}

/// What a store has an index for.
#[derive(Clone, Copy)]
enum Only<'a> {
    Reference(&'a str),
    State(State),
}

impl<'a, S: RecordStore> Walk<'a, S> {
    pub fn new(ledger: &'a Ledger<S>, scope: Option<&'a Scope>) -> Result<Self, Error> {
        scope.map_or(Ok(()), Scope::check)?;
        let after = Some(scope.unwrap_or(&Scope::account("")).start());
        Ok(Self { ledger, scope, only: None, operation: None, rows: CHUNK_ROWS, after })
    }

    pub fn with_reference(self, reference: &'a str) -> Self {
        Self { only: Some(Only::Reference(reference)), ..self }
    }

    /// Passes over the records that cannot be in this state, if it is a rare one. No index can find
    /// the completed or the expired, since a record goes from one to the other without being
    /// written.
    pub fn toward(self, state: Option<State>) -> Self {
        use State::{Failed, Held, Running, Voided};
        match state {
            Some(state @ (Running | Held | Failed | Voided)) => {
                Self { only: Some(Only::State(state)), ..self }
            }
            Some(State::NotRecorded) => Self { after: None, ..self },
            Some(State::Completed | State::Expired) | None => self,
        }
    }

    /// Seeks this operation under each user of the scope. A chunk can still contain records of
    /// other operations.
    pub fn seeking(mut self, operation: Option<&'a str>) -> Self {
        if let Some((scope, operation)) = self.scope.zip(operation) {
            self.skip_to(RequestId::of(scope.clone(), operation.into(), String::new()));
        }
        Self { operation, ..self }
    }

    /// Starts with a chunk of no more than this many records, and doubles it from there.
    pub fn expecting(self, records: usize) -> Self {
        Self { rows: records.clamp(1, CHUNK_ROWS as usize) as u32, ..self }
    }

    /// Starts after this id, but never before the start of the scope.
    pub fn after(self, id: Option<&RequestId>) -> Self {
        Self { after: self.after.max(id.cloned()), ..self }
    }

    /// Passes over every record up to `id`, unless the walk is beyond that.
    fn skip_to(&mut self, id: RequestId) {
        self.after = self.after.take().map(|after| after.max(id));
    }

    /// Passes over the other keys of the user and operation that ended `chunk`.
    pub fn skip_toward_key(&mut self, chunk: &[Entry], key: &str) {
        let Some(Entry { id: last, .. }) = chunk.last() else { return };
        // If a whole chunk spans only one or two operations, most of it was read for nothing, so
        // the next is small.
        if chunk.chunk_by(|a, b| a.id.parts()[..3] == b.id.parts()[..3]).count() <= 2 {
            self.rows = SEEKING_ROWS;
        }
        let to = if last.key() < key { just_before(key) } else { PAST_EVERY_KEY.into() };
        self.skip_to(RequestId::of(last.scope().clone(), last.operation().into(), to));
    }

    /// The next chunk, which is never empty.
    pub async fn next(&mut self) -> Result<Option<Scan>, Error> {
        let Some(after) = &self.after.take() else { return Ok(None) };
        let selection = match self.only {
            Some(Only::Reference(reference)) => Selection::Reference { reference, after },
            Some(Only::State(state)) if self.scope.is_none() => {
                Selection::StateAnywhere { state, after }
            }
            Some(Only::State(state)) => Selection::State { state, after },
            None => Selection::All { after },
        };
        let mut scan = self.ledger.scan(selection, self.rows).await?;
        scan.entries.retain(|entry| self.scope.is_none_or(|scope| scope.covers(&entry.id)));
        self.after = scan.entries.get(self.rows as usize - 1).map(|last| last.id.clone());
        self.rows = if self.seek(&scan.entries) {
            SEEKING_ROWS.max(self.rows / 2)
        } else {
            CHUNK_ROWS.min(2 * self.rows)
        };
        (self.ledger.settings.progress)(scan.entries.len() as u64);
        Ok(Some(scan).filter(|scan| !scan.entries.is_empty()))
    }

    /// If `chunk` ends outside the operation, skips to where that can next start. It says whether
    /// the chunk spanned only one or two users, in which case a smaller one would waste less.
    fn seek(&mut self, chunk: &[Entry]) -> bool {
        let Some((operation, Entry { id: last, .. })) = self.operation.zip(chunk.last()) else {
            return false;
        };
        let scope = match last.operation().cmp(operation) {
            Ordering::Equal => return false,
            Ordering::Less => last.scope().clone(),
            // No name has a control character, so this sorts just before the next user.
            Ordering::Greater => Scope::user(last.account(), format!("{}\x01", last.user())),
        };
        self.skip_to(RequestId::of(scope, operation.into(), String::new()));
        chunk.chunk_by(|a, b| a.id.user() == b.id.user()).count() <= 2
    }
}

/// Keys are printable ASCII, which ends before this.
const PAST_EVERY_KEY: char = '\x7f';

/// Text that sorts before `key`, and after every key that does.
fn just_before(key: &str) -> String {
    let mut text = key.to_owned();
    let lower = text.pop().map(|last| char::from((last as u8).saturating_sub(1)));
    text.extend(lower.into_iter().chain([PAST_EVERY_KEY]));
    text
}

impl<S: RecordStore> Ledger<S> {
    /// Calls `report` with the size of each chunk that long work, such as a sweep, goes through.
    #[must_use]
    pub fn with_progress(mut self, report: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.settings).progress = Arc::new(report);
        self
    }

    pub(crate) async fn scan(&self, selection: Selection<'_>, rows: u32) -> Result<Scan, Error> {
        let deadline = self.settings.patience();
        bounded(deadline, self.store().scan(selection, rows, deadline)).await
    }

    /// Says how many records it changed.
    pub(crate) async fn change(
        &self,
        change: Change,
        mut entries: Vec<Entry>,
    ) -> Result<u64, Error> {
        nesting::check_write(self, None)?;
        // One order of locks for everybody, so that two transactions cannot deadlock.
        entries.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let (mut changed, mut ids, mut bytes) = (0, Vec::new(), 0);
        let mut entries = entries.into_iter();
        while let Some(entry) = entries.next() {
            ids.push(entry.id);
            bytes += entry.bytes;
            if bytes >= CHUNK_BYTES || entries.len() == 0 {
                let deadline = self.settings.patience();
                changed += bounded(deadline, self.store().change(change, &ids, deadline)).await?;
                (ids, bytes) = (Vec::new(), 0);
            }
        }
        Ok(changed)
    }

    pub(crate) async fn raise_horizon(&self, operation: &str, to: SystemTime) -> Result<(), Error> {
        nesting::check_write(self, None)?;
        let deadline = self.settings.patience();
        bounded(deadline, self.store().raise_horizon(operation, to, deadline)).await
    }
}
