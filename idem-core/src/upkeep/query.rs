//! The one query behind every list of requests.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::SystemTime;

use serde::Serialize;

use super::Filter;
use super::walk::Walk;
use crate::ledger::{Ledger, decision};
use crate::model::{Error, RequestId, Scope, State, shown, time};
use crate::store::{CHUNK_ROWS, Entry, Purpose, RecordStore, Selection};

/// How many older requests a page of the newest is compared with, for equal payloads.
const NEIGHBOURS: usize = 100;

/// Later than any record: the end of the year 9999.
const END_OF_TIME: i64 = 253_402_300_799_000;

/// A request in a list. [`Ledger::lookup`] gives its result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The request.
    #[serde(flatten, serialize_with = "shown::id")]
    pub id: RequestId,
    /// Where it stands.
    pub state: State,
    /// What the handler gave to [`Tx::set_reference`](crate::Tx::set_reference).
    pub reference: Option<String>,
    /// When it was recorded.
    #[serde(serialize_with = "shown::time")]
    pub created_at: SystemTime,
    /// When its result expires, or expired.
    #[serde(serialize_with = "shown::optional_time")]
    pub expires_at: Option<SystemTime>,
    /// Another request of its user and operation that had an equal payload, as after a second click
    /// under a new key. It is looked for on the same page. A list of the newest also looks among the
    /// account's next 100, unless it is filtered by key, by reference or by a state other than completed
    /// and expired. So `None` does not prove that there is no such request.
    #[serde(serialize_with = "shown::optional_id")]
    pub same_payload_as: Option<RequestId>,
}

pub(crate) struct Row {
    pub summary: Summary,
    fingerprint: Option<Vec<u8>>,
}

impl Row {
    fn new(Entry { id, header, fingerprint, .. }: Entry, now: SystemTime) -> Self {
        let state = decision::state(&header, now);
        let (created_at, expires_at) = (header.created_at, header.expires_at);
        let summary = Summary {
            id,
            state,
            reference: header.reference,
            created_at,
            expires_at,
            same_payload_as: None,
        };
        Self { summary, fingerprint: fingerprint.filter(|_| !state.is_tombstone()) }
    }

    fn passes(&self, filter: &Filter) -> bool {
        let Summary { id, state, reference, created_at, .. } = &self.summary;
        filter.admits(id, *created_at)
            && filter.state.is_none_or(|wanted| wanted == *state)
            && (filter.reference.is_none() || filter.reference == *reference)
    }

    fn position(&self) -> (SystemTime, RequestId) {
        (self.summary.created_at, self.summary.id.clone())
    }
}

impl<S: RecordStore> Ledger<S> {
    pub(super) async fn query(
        &self,
        scope: &Scope,
        filter: &Filter,
        after: Option<&RequestId>,
        limit: usize,
    ) -> Result<Vec<Summary>, Error> {
        if !filter.newest && filter.since.is_none() {
            return Ok(marked(self.by_id(Some(scope), filter, after, limit).await?, Vec::new()));
        }
        let before = match after {
            Some(id) => (self.created_at(id).await?, id.clone()),
            None => (time(END_OF_TIME), scope.start()),
        };
        let is_common = |state| matches!(state, State::Completed | State::Expired);
        if filter.key.is_none() && filter.reference.is_none() && filter.state.is_none_or(is_common)
        {
            return self.by_time(scope, filter, before, limit).await;
        }
        // Few requests have a given key, reference or rare state, and an index finds them by id. So
        // read them all, and sort them by time here.
        let (mut page, mut after) = (Vec::new(), None);
        loop {
            let chunk =
                self.by_id(Some(scope), filter, after.as_ref(), CHUNK_ROWS as usize).await?;
            after = chunk.get(CHUNK_ROWS as usize - 1).map(|last| last.summary.id.clone());
            page.extend(chunk.into_iter().filter(|row| row.position() < before));
            page.sort_by_cached_key(|row| Reverse(row.position()));
            page.truncate(limit);
            if after.is_none() {
                return Ok(marked(page, Vec::new()));
            }
        }
    }

    pub(crate) async fn by_id(
        &self,
        scope: Option<&Scope>,
        filter: &Filter,
        after: Option<&RequestId>,
        limit: usize,
    ) -> Result<Vec<Row>, Error> {
        let mut walk = Walk::new(self, scope)?.toward(filter.state).after(after).expecting(limit);
        walk = match filter.reference.as_deref().filter(|_| scope.is_some()) {
            Some(reference) => walk.with_reference(reference),
            None if scope.is_some() => walk.seeking(filter.operation.as_deref()),
            None => walk,
        };
        let mut page = Vec::new();
        while page.len() < limit
            && let Some(scan) = walk.next().await?
        {
            if let Some(key) = &filter.key {
                walk.skip_toward_key(&scan.entries, key);
            }
            let rows = scan.entries.into_iter().map(|entry| Row::new(entry, scan.now));
            page.extend(rows.filter(|row| row.passes(filter)));
        }
        page.truncate(limit);
        Ok(page)
    }

    async fn by_time(
        &self,
        scope: &Scope,
        filter: &Filter,
        (mut created_at, mut id): (SystemTime, RequestId),
        limit: usize,
    ) -> Result<Vec<Summary>, Error> {
        let (mut page, mut older) = (Vec::new(), Vec::new());
        let mut rows = limit.saturating_add(NEIGHBOURS).min(CHUNK_ROWS as usize) as u32;
        // A cursor from another account gives an empty page, and not that account's requests.
        while older.len() < NEIGHBOURS && id.account() == scope.start().account() {
            let scan = self.scan(Selection::Newest { before: (created_at, &id) }, rows).await?;
            (self.settings.progress)(scan.entries.len() as u64);
            let next =
                scan.entries.get(rows as usize - 1).map(|it| (it.header.created_at, it.id.clone()));
            for row in scan.entries.into_iter().map(|entry| Row::new(entry, scan.now)) {
                let is_over = page.len() >= limit || filter.since > Some(row.summary.created_at);
                if is_over && older.len() < NEIGHBOURS {
                    older.push(row);
                } else if !is_over && scope.covers(&row.summary.id) && row.passes(filter) {
                    page.push(row);
                }
            }
            let Some(next) = next else { break };
            ((created_at, id), rows) = (next, CHUNK_ROWS);
        }
        older.retain(|row| scope.covers(&row.summary.id));
        Ok(marked(page, older))
    }

    async fn created_at(&self, id: &RequestId) -> Result<SystemTime, Error> {
        let reading = self.read(id, Purpose::Lookup, self.settings.patience()).await?;
        let reason = "its request is no longer stored; start again from the first page";
        let record = reading.record.ok_or(Error::InvalidArgument { what: "cursor", reason })?;
        Ok(record.header.created_at)
    }
}

/// Sets each row's `same_payload_as` to the next row with its payload, or else to the one before.
/// The rows in `beyond` are compared too, but not returned.
fn marked(page: Vec<Row>, beyond: Vec<Row>) -> Vec<Summary> {
    let (shown, rows) = (page.len(), Vec::from_iter(page.into_iter().chain(beyond)));
    let (mut last, mut twins) = (HashMap::new(), vec![None; rows.len()]);
    for (place, Row { summary, fingerprint }) in rows.iter().enumerate() {
        let kind =
            fingerprint.as_ref().map(|hash| (summary.id.user(), summary.id.operation(), hash));
        if let Some(earlier) = kind.and_then(|kind| last.insert(kind, place)) {
            twins[earlier] = Some(summary.id.clone());
            twins[place] = Some(rows[earlier].summary.id.clone());
        }
    }
    let rows = rows.into_iter().zip(twins).take(shown);
    rows.map(|(row, same_payload_as)| Summary { same_payload_as, ..row.summary }).collect()
}
