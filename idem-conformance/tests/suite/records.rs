//! Scans, changes and horizons for the backend in memory.

use std::time::SystemTime;

use idem_core::store::{
    Change, Entry, Record, RecordStore, Scan, Selection, async_trait, stored_id,
};
use idem_core::{Error, RequestId, State};
use tokio::task::yield_now;
use tokio::time::Instant;

use crate::flaws::Flaw;
use crate::memory::{Database, Store, Tables};
use crate::outbox::Row;

#[async_trait]
impl RecordStore for Store {
    async fn scan(&self, selection: Selection<'_>, limit: u32, _: Instant) -> Result<Scan, Error> {
        let (database, tables) = (&self.0, self.0.tables());
        let now = tables.now();
        let entries = tables.records.iter().map(|(row, record)| entry(&tables, row, record));
        let mut entries: Vec<_> =
            entries.filter(|entry| selects(database, selection, entry, now)).collect();
        if let Selection::Lapsed { .. } = selection {
            entries.sort_by_key(|entry| entry.header.expires_at);
        } else if let Selection::Newest { .. } = selection {
            entries.sort_by_key(|entry| {
                std::cmp::Reverse((entry.header.created_at, entry.id.clone()))
            });
        } else if database.has(Flaw::ScanFoldsCase) {
            entries.sort_by_key(|entry| entry.id.parts().map(str::to_lowercase));
        }
        entries.truncate(limit as usize);
        Ok(Scan::new(entries, now))
    }

    async fn change(&self, change: Change, ids: &[RequestId], _: Instant) -> Result<u64, Error> {
        assert!(ids.is_sorted(), "the ledger promises one order of locks");
        // Lets another process in between the scan and the change.
        yield_now().await;
        let (database, mut tables) = (&self.0, self.0.tables());
        let (now, mut changed) = (tables.now(), 0);
        let mut rows = Vec::from_iter(ids.iter().map(|id| database.row(id)));
        if change == Change::Erase && database.has(Flaw::EraseCrossesScope) {
            let named = |row: &&String| ids.iter().any(|id| row.ends_with(id.key()));
            rows = tables.records.keys().filter(named).cloned().collect();
        }
        for row in rows {
            let unsettled =
                |found: &Row| database.row(&found.follow_up.request) == row && found.is_owed();
            if matches!(change, Change::Delete { .. })
                && tables.outbox.iter().any(unsettled)
                && !database.has(Flaw::DeleteDropsUnsettled)
            {
                continue;
            }
            let Some(record) = tables.records.get_mut(&row) else { continue };
            let ignored = database.has(Flaw::ConditionIgnored)
                || change == Change::Expire
                    && database.has(Flaw::ExpiresAnyState)
                    && record.header.expires_at.is_some_and(|deadline| deadline <= now);
            if !applies(change, record, now) && !ignored {
                continue;
            }
            changed += 1;
            let header = &mut record.header;
            match change {
                Change::Stamp(window) if database.has(Flaw::StampCountsFromNow) => {
                    header.expires_at = Some(now + window);
                }
                Change::Stamp(window) => header.expires_at = Some(header.created_at + window),
                Change::Expire if database.has(Flaw::SweepDeletesRows) => {
                    tables.records.remove(&row);
                }
                Change::Expire | Change::Erase => {
                    header.state = State::Expired;
                    header.expires_at = Some(header.expires_at.map_or(now, |at| at.min(now)));
                    (record.fingerprint, record.result) = (None, None);
                    record.payload.take_if(|_| !database.has(Flaw::TombstoneKeepsPayload));
                    if !database.has(Flaw::TombstoneKeepsJournal) {
                        tables.jobs.remove(&row);
                    }
                }
                Change::Delete { .. } => {
                    tables.jobs.remove(&row);
                    tables.records.remove(&row);
                    tables.outbox.retain(|found| database.row(&found.follow_up.request) != row);
                }
            }
        }
        if change == Change::Erase && !database.has(Flaw::ErasureKeepsErrors) {
            let Tables { outbox, records, .. } = &mut *tables;
            let is_erased = |id: &RequestId| {
                ids.contains(id)
                    && records
                        .get(&database.row(id))
                        .is_some_and(|it| it.header.state == State::Expired)
            };
            for Row { follow_up: it, .. } in outbox {
                if it.state.is_settled() && is_erased(&it.request) {
                    (it.error, it.retried_by) = (None, None);
                }
            }
        }
        Ok(changed)
    }

    async fn raise_horizon(
        &self,
        operation: &str,
        to: SystemTime,
        _: Instant,
    ) -> Result<(), Error> {
        let mut tables = self.0.tables();
        let horizon = tables.horizons.entry(self.0.horizon_row(operation).into()).or_insert(to);
        *horizon = if self.0.has(Flaw::HorizonLowered) { to } else { to.max(*horizon) };
        Ok(())
    }
}

pub fn id_of(row: &str) -> RequestId {
    stored_id(Vec::from_iter(row.split('\0').map(String::from)).try_into().unwrap())
}

fn entry(tables: &Tables, row: &str, record: &Record) -> Entry {
    let id = id_of(row);
    let contents = record.result.iter().chain(&record.payload);
    let bytes = contents.map(|bytes| bytes.len() as u64).sum();
    let mut entry =
        Entry::new(id.clone(), record.header.clone(), bytes, tables.unsettled(&id) as u64);
    entry.fingerprint.clone_from(&record.fingerprint);
    entry
}

fn selects(database: &Database, selection: Selection<'_>, entry: &Entry, now: SystemTime) -> bool {
    let Entry { id, header, .. } = entry;
    match selection {
        Selection::All { after } => id > after,
        Selection::Reference { reference, after } => {
            let matches = header.reference.as_deref() == Some(reference);
            matches && id > after && id.account() == after.account()
        }
        Selection::State { state, after } => {
            header.state == state && id > after && id.account() == after.account()
        }
        Selection::StateAnywhere { state, after } => header.state == state && id > after,
        Selection::Newest { before: (time, before) } => {
            let is_older = match database.has(Flaw::EqualTimesSkipped) {
                true => header.created_at < time,
                false => (header.created_at, id) < (time, before),
            };
            is_older && id.account() == before.account()
        }
        Selection::Lapsed { from } => {
            let skipped =
                database.has(Flaw::EqualDeadlinesSkipped) && header.expires_at == Some(from);
            (matches!(header.state, State::Completed | State::Failed)
                || database.has(Flaw::AnyStateLapses))
                && header.expires_at <= Some(now)
                && header.expires_at >= Some(from)
                && !skipped
        }
    }
}

fn applies(change: Change, record: &Record, now: SystemTime) -> bool {
    let header = &record.header;
    let lapsed = header.expires_at.is_some_and(|deadline| deadline <= now);
    let replays = matches!(header.state, State::Completed | State::Failed);
    match change {
        Change::Stamp(_) => replays && header.expires_at.is_none(),
        Change::Expire => lapsed && replays,
        Change::Erase => replays,
        Change::Delete { created_by } => {
            header.created_at <= created_by
                && (lapsed || matches!(header.state, State::Expired | State::Voided))
        }
    }
}
