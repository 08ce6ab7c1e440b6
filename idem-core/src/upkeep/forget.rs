//! Deleting tombstones, without letting their keys run again.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::walk::Walk;
use crate::ledger::{Ledger, decision};
use crate::model::{Error, Target, check_name, key, milliseconds, time, timestamp};
use crate::store::{Change, Entry, RecordStore};

const MILLISECOND: Duration = Duration::from_millis(1);

/// Which tombstones [`Ledger::forget`] deletes.
///
/// The horizon rises only to just past the newest key that is deleted. So a run with the clock far ahead
/// refuses no new key. A result or an unfinished job whose key is below the horizon keeps its row, and
/// answers as before. It does not keep the horizon from rising.
///
/// A key from a fast clock can be dated after its request was recorded. Its tombstone is kept until `forget`
/// reaches one that was both dated and recorded later. Deleting it sooner could put the horizon in the future.
#[derive(Debug, Clone)]
#[must_use]
pub struct Forget {
    older_than: Duration,
    operation: Option<String>,
    allow_reuse: bool,
    dry_run: bool,
}

impl Forget {
    /// Those whose keys are UUIDv7 and were made longer ago than `age`. A first attempt with such
    /// a key may be refused from then on too, so choose more than any client's delay and clock error.
    pub fn older_than(age: Duration) -> Self {
        Self { older_than: age, operation: None, allow_reuse: false, dry_run: false }
    }

    /// Only those of this operation.
    pub fn operation(self, operation: impl Into<String>) -> Self {
        Self { operation: Some(operation.into()), ..self }
    }

    /// Also those of other keys, by when they were recorded. **These keys can then run again.**
    pub fn allow_reuse(self) -> Self {
        Self { allow_reuse: true, ..self }
    }

    /// Counts them, and changes nothing.
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// Whether it is a tombstone of the right operation and age.
    fn covers(&self, entry: &Entry, now: SystemTime) -> bool {
        self.operation.as_ref().is_none_or(|operation| entry.id.operation() == operation)
            && decision::state(&entry.header, now).is_tombstone()
            && key::time(entry.id.key()).unwrap_or(entry.header.created_at) < self.cutoff(now)
    }

    fn cutoff(&self, now: SystemTime) -> SystemTime {
        time(timestamp(now) - milliseconds(self.older_than))
    }
}

/// What [`Ledger::forget`] did with the tombstones that were old enough.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forgotten {
    /// Deleted, with their keys still refused.
    pub refused: u64,
    /// Deleted, with their keys free to run again.
    pub reusable: u64,
    /// Kept: the key is no UUIDv7, it was made by a fast clock and no later one has been
    /// forgotten yet, or a follow-up is unsettled.
    pub kept: u64,
}

impl<S: RecordStore> Ledger<S> {
    /// Deletes old tombstones, so that the ledger stops growing. It first raises the operation's
    /// *horizon* to just past their keys. Below that, every UUIDv7 key without a record is
    /// [`Error::Expired`]. It reads through the whole ledger twice.
    ///
    /// # Errors
    /// The database's failure. What it has deleted stays deleted, and another call does the rest.
    ///
    /// # Example: delete the tombstones of keys that are over a year old
    ///
    /// ```
    /// use std::time::Duration;
    /// use idem::{Forget, RequestId, Scope, State};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// let key_from_2022 = "017f22e2-79b0-7cc3-98c4-dc0c0c07398f";
    /// let id = RequestId::new(Scope::account("A7"), "create_order", key_from_2022)?;
    /// ledger.void(&id).await?;
    ///
    /// let year = Duration::from_secs(365 * 24 * 60 * 60);
    /// assert_eq!(ledger.forget(Forget::older_than(year)).await?.refused, 1);
    /// assert_eq!(ledger.lookup(&id).await?.state, State::Expired);
    /// # Ok(()) }
    /// ```
    pub async fn forget(&self, which: Forget) -> Result<Forgotten, Error> {
        which.operation.as_deref().map_or(Ok(()), |name| check_name("operation", name))?;
        if which.dry_run {
            return self.forget_all(which).await;
        }
        let action = if which.allow_reuse { "forget_allowing_reuse" } else { "forget" };
        let target = Target { operation: which.operation.clone(), ..Target::default() };
        self.act_in_bulk(action, target, self.forget_all(which), |it| it.refused + it.reusable)
            .await
    }

    async fn forget_all(&self, which: Forget) -> Result<Forgotten, Error> {
        let (limits, mut horizons) = (self.limits(&which).await?, HashMap::new());
        let (mut walk, mut forgotten) = (Walk::new(self, None)?, Forgotten::default());
        while let Some(scan) = walk.next().await? {
            let (mut refused, mut reusable, mut raised) = (Vec::new(), Vec::new(), HashMap::new());
            for entry in scan.entries.into_iter().filter(|entry| which.covers(entry, scan.now)) {
                let operation = entry.id.operation();
                match key::time(entry.id.key()) {
                    _ if entry.unsettled > 0 => forgotten.kept += 1,
                    Some(made) if limits.get(operation).is_some_and(|&limit| made <= limit) => {
                        if raise(&mut horizons, operation, made + MILLISECOND) {
                            raise(&mut raised, operation, made + MILLISECOND);
                        }
                        refused.push(entry);
                    }
                    None if which.allow_reuse => reusable.push(entry),
                    _ => forgotten.kept += 1,
                }
            }
            if !which.dry_run {
                for (operation, horizon) in raised {
                    self.raise_horizon(&operation, horizon).await?;
                }
            }
            forgotten.refused += self.delete(refused, &which).await?;
            forgotten.reusable += self.delete(reusable, &which).await?;
        }
        Ok(forgotten)
    }

    /// For each operation, the date of the newest key that may be deleted. Each tombstone counts
    /// with the earlier of its key's date and the time that it was recorded. So a client's clock
    /// that is ahead cannot put a horizon in the future, and nor can the database's.
    async fn limits(&self, which: &Forget) -> Result<HashMap<String, SystemTime>, Error> {
        let (mut walk, mut limits) = (Walk::new(self, None)?, HashMap::new());
        while let Some(scan) = walk.next().await? {
            for entry in scan.entries.iter().filter(|entry| which.covers(entry, scan.now)) {
                if let Some(made) = key::time(entry.id.key()) {
                    raise(&mut limits, entry.id.operation(), made.min(entry.header.created_at));
                }
            }
        }
        Ok(limits)
    }

    async fn delete(&self, entries: Vec<Entry>, which: &Forget) -> Result<u64, Error> {
        match entries.iter().map(|entry| entry.header.created_at).max() {
            Some(created_by) if !which.dry_run => {
                self.change(Change::Delete { created_by }, entries).await
            }
            _ => Ok(entries.len() as u64),
        }
    }
}

/// Raises the operation's time to `to`, and says whether it was lower.
fn raise(times: &mut HashMap<String, SystemTime>, operation: &str, to: SystemTime) -> bool {
    let lower = times.get(operation).is_none_or(|&time| time < to);
    if lower {
        times.insert(operation.to_owned(), to);
    }
    lower
}
