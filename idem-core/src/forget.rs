//! Deleting tombstones, without letting their keys run again.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use crate::id::check_name;
use crate::store::{Change, Entry, RecordStore, milliseconds, time, timestamp};
use crate::walk::Walk;
use crate::{Error, Ledger, decision, key};

/// Which tombstones [`Ledger::forget`] deletes.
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
    /// a key is refused from then on too, so choose more than any client's delay and clock error.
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

    fn covers(&self, entry: &Entry) -> bool {
        self.operation.as_ref().is_none_or(|operation| entry.id.operation() == operation)
    }

    fn cutoff(&self, now: SystemTime) -> SystemTime {
        // In whole milliseconds, or a store would round the horizon down below a deleted key.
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
    /// Kept: the key is no UUIDv7, an older key of its operation has not expired, or a follow-up
    /// is unsettled.
    pub kept: u64,
}

/// The times of an operation's UUIDv7 keys.
struct Keys {
    /// The cutoff, or the oldest key that has not expired if that is earlier.
    horizon: SystemTime,
    oldest_tombstone: SystemTime,
}

impl<S: RecordStore> Ledger<S> {
    /// Deletes old tombstones, so that the ledger stops growing. It first stores a *horizon* for
    /// the operation, below which every UUIDv7 key without a record is [`Error::Expired`]. It reads
    /// through the whole ledger twice.
    ///
    /// # Errors
    /// The database's failure. Finished batches stand, and another call does the rest.
    pub async fn forget(&self, which: Forget) -> Result<Forgotten, Error> {
        which.operation.as_deref().map_or(Ok(()), |name| check_name("operation", name))?;
        let horizons = self.horizons(&which).await?;
        if !which.dry_run {
            for (operation, &horizon) in &horizons {
                self.raise_horizon(operation, horizon).await?;
            }
        }
        let (mut walk, mut forgotten) = (Walk::new(self, None)?, Forgotten::default());
        while let Some(scan) = walk.next().await? {
            let (mut refused, mut reusable) = (Vec::new(), Vec::new());
            for entry in scan.entries {
                if !which.covers(&entry) || !decision::state(&entry.header, scan.now).is_tombstone()
                {
                    continue;
                }
                let made = key::time(entry.id.key());
                let old = made.unwrap_or(entry.header.created_at) < which.cutoff(scan.now);
                if entry.unsettled > 0 {
                    forgotten.kept += u64::from(old);
                } else if decision::is_forgotten(
                    &entry.id,
                    horizons.get(entry.id.operation()).copied(),
                ) {
                    refused.push(entry);
                } else if old && made.is_none() && which.allow_reuse {
                    reusable.push(entry);
                } else if old {
                    forgotten.kept += 1;
                }
            }
            forgotten.refused += self.delete(refused, &which).await?;
            forgotten.reusable += self.delete(reusable, &which).await?;
        }
        Ok(forgotten)
    }

    /// How far each operation's horizon may go. One that would free no tombstone is left out.
    async fn horizons(&self, which: &Forget) -> Result<HashMap<String, SystemTime>, Error> {
        let (mut walk, mut operations) = (Walk::new(self, None)?, HashMap::new());
        while let Some(scan) = walk.next().await? {
            let cutoff = which.cutoff(scan.now);
            for entry in scan.entries.iter().filter(|entry| which.covers(entry)) {
                let Some(made) = key::time(entry.id.key()) else { continue };
                let keys = operations
                    .entry(entry.id.operation().to_owned())
                    .or_insert(Keys { horizon: cutoff, oldest_tombstone: cutoff });
                let tombstone = decision::state(&entry.header, scan.now).is_tombstone();
                let oldest = if tombstone { &mut keys.oldest_tombstone } else { &mut keys.horizon };
                *oldest = made.min(*oldest);
            }
        }
        operations.retain(|_, keys| keys.oldest_tombstone < keys.horizon);
        Ok(operations.into_iter().map(|(operation, keys)| (operation, keys.horizon)).collect())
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
