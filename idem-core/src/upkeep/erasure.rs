//! Dropping results on request, before their time.

use std::collections::HashSet;

use serde::Serialize;

use super::Filter;
use super::walk::Walk;
use crate::ledger::settings::bounded;
use crate::ledger::{Ledger, nesting};
use crate::model::{Error, RequestId, Scope, State, Target, is_own_topic};
use crate::store::{CHUNK_ROWS, Change, Deed, Entry, HistoryStore, Purpose, Reading, RecordStore};

/// What [`Ledger::erase_with`] is to erase.
///
/// # What stays of follow-ups and jobs
///
/// Only `including_unsettled` drops work that is still to be done. The answer then says how many of those
/// follow-ups a relay had already leased.
///
/// | what | stays until | `erase` | `forget` |
/// |---|---|---|---|
/// | a running or held job, with its payload and checkpoints | it ends, whatever the window | leaves it, and counts it in `unfinished_jobs` | leaves it |
/// | a completed or failed job's result, step names, note and resolutions | its window, counted from its end, is over | drops them | treats its tombstone as any other |
/// | a pending or dead follow-up, with its body and last error | it is delivered or skipped, even if its request expires | leaves it, and counts it in `unsettled_follow_ups` | keeps its request's tombstone |
/// | a delivered or skipped follow-up's id, topic, times, last error and who retried it | a relay that has its topic cleans it up | drops the last two | deletes it with the tombstone |
///
/// A follow-up's body goes as soon as it is settled. A job's payload and its steps' results go as soon as it
/// ends. But a cancelled job keeps its last step's result until it expires or is erased.
#[derive(Debug, Clone)]
#[must_use]
pub struct Erase {
    scope: Scope,
    request: Option<RequestId>,
    including_unsettled: bool,
    dry_run: bool,
}

impl Erase {
    /// Every request of a user, or of an account and all its users.
    pub fn scope(scope: Scope) -> Self {
        Self { scope, request: None, including_unsettled: false, dry_run: false }
    }

    /// One request.
    pub fn request(id: RequestId) -> Self {
        Self { request: Some(id.clone()), ..Self::scope(id.scope().clone()) }
    }

    /// Also drops their pending and dead follow-ups, which are then never delivered.
    pub fn including_unsettled(self) -> Self {
        Self { including_unsettled: true, ..self }
    }

    /// Changes nothing, and counts what it would.
    pub fn dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }
}

/// What an erasure did, and what it left. Erase again once the rest has settled.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Erased {
    /// The requests that became tombstones.
    #[serde(rename = "erased")]
    pub requests: u64,
    /// The running and held jobs that were left whole.
    pub unfinished_jobs: u64,
    /// The pending and dead follow-ups that were left. Each loses its body when it is settled.
    pub unsettled_follow_ups: u64,
    /// The pending and dead follow-ups that were [dropped](Erase::including_unsettled).
    pub dropped_follow_ups: u64,
    /// How many of those a relay had already leased, and may still deliver.
    pub leased_follow_ups: u64,
}

impl<S: RecordStore> Ledger<S> {
    /// Drops a request's result, payload, fingerprint and checkpoints, and the errors of its settled
    /// follow-ups. Its id, times and reference stay, and its key is [`Error::Expired`] from now on. A key with no record is left free: if an
    /// attempt may be on its way, [`void`](Self::void) it first.
    ///
    /// # Errors
    /// The database's failure. Calling it again is safe.
    pub async fn erase(&self, id: &RequestId) -> Result<Erased, Error> {
        let mut erased = Erased::default();
        let (entries, has_errors) = self.entry(id).await?;
        let is_tombstone = entries.iter().any(|entry| entry.header.state == State::Expired);
        let erasing = self.change(Change::Erase, erasable(entries, &mut erased));
        let target = Target::request(id);
        erased.requests = match is_tombstone && has_errors {
            // Only the follow-ups' errors will change, and a store does not count that. It would
            // drop the record of a single action as having changed nothing, so this is recorded as
            // a bulk one.
            true => self.act_in_bulk("erase", target, erasing, |count| *count).await?,
            false => self.act("erase", target, Deed::Erase(id.clone()), erasing).await?,
        };
        Ok(erased)
    }

    /// [`erase`](Self::erase) for every request of a user, or of an account and all its users.
    /// Requests that commit meanwhile may be missed, so revoke the scope's access first.
    ///
    /// # Errors
    /// [`Error::InvalidId`] for a scope that breaks the rules, or the database's failure. What it
    /// has erased stays erased, and another call does the rest.
    ///
    /// # Example: erase a closed account's results
    ///
    /// ```
    /// use idem::{Scope, State};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// ledger.execute(&id, "FILTER-5", async |_| anyhow::Ok("12 Mill Lane".to_owned())).await?;
    ///
    /// assert_eq!(ledger.erase_scope(&Scope::account("A7")).await?.requests, 1);
    /// let found = ledger.lookup(&id).await?;
    /// assert_eq!((found.state, found.result), (State::Expired, None));
    /// # Ok(()) }
    /// ```
    pub async fn erase_scope(&self, scope: &Scope) -> Result<Erased, Error> {
        scope.check()?;
        let erasing = async { self.erase_requests(&Erase::scope(scope.clone())).await };
        self.act_in_bulk("erase", Target::scope(Some(scope)), erasing, |it| it.requests).await
    }

    async fn erase_requests(&self, plan: &Erase) -> Result<Erased, Error> {
        let (mut erased, mut requests) = (Erased::default(), 0);
        let mut erase = async |entries| {
            let entries = erasable(entries, &mut erased);
            requests += match plan.dry_run {
                true => entries.iter().filter(|entry| entry.header.state.replays()).count() as u64,
                false => self.change(Change::Erase, entries).await?,
            };
            Ok::<_, Error>(())
        };
        if let Some(id) = &plan.request {
            erase(self.entry(id).await?.0).await?;
        } else {
            let mut walk = Walk::new(self, Some(&plan.scope))?;
            while let Some(scan) = walk.next().await? {
                erase(scan.entries).await?;
            }
        }
        Ok(Erased { requests, ..erased })
    }

    /// The request's entry, if it has a record, and whether a settled follow-up has an error to erase.
    async fn entry(&self, id: &RequestId) -> Result<(Vec<Entry>, bool), Error> {
        let Reading { record, extras, .. } =
            self.read(id, Purpose::Lookup, self.settings.patience()).await?;
        let shown = extras.follow_ups.iter().filter(|it| !is_own_topic(&it.topic));
        let unsettled = shown.filter(|it| !it.state.is_settled()).count() as u64;
        let has_errors = extras
            .follow_ups
            .iter()
            .any(|it| it.state.is_settled() && (it.error.is_some() || it.retried_by.is_some()));
        let entry = record.map(|record| Entry::new(id.clone(), record.header, 0, unsettled));
        Ok((Vec::from_iter(entry), has_errors))
    }
}

impl<S: HistoryStore> Ledger<S> {
    /// [`erase`](Self::erase) or [`erase_scope`](Self::erase_scope), with a preview, or with the
    /// follow-ups that have yet to be delivered.
    ///
    /// A follow-up that it drops loses its body at once, and is skipped. If it waits behind one that is
    /// not dropped, it is listed as pending until its turn comes, and is skipped then.
    ///
    /// # Errors
    /// As `erase_scope`.
    pub async fn erase_with(&self, plan: Erase) -> Result<Erased, Error> {
        plan.scope.check()?;
        let target =
            plan.request.as_ref().map_or(Target::scope(Some(&plan.scope)), Target::request);
        let erasing = async {
            let mut dropped = HashSet::new();
            let [unsettled, leased] = self.unsettled_of(&plan, &mut dropped).await?;
            let erased = self.erase_requests(&plan).await?;
            // Some may have been enqueued meanwhile.
            let [left, _] = match plan.including_unsettled && !plan.dry_run {
                true => self.unsettled_of(&plan.clone().dry_run(), &mut dropped).await?,
                false => [0, 0],
            };
            Ok(match plan.including_unsettled {
                true => Erased {
                    unsettled_follow_ups: left,
                    dropped_follow_ups: unsettled,
                    leased_follow_ups: leased,
                    ..erased
                },
                false => Erased { unsettled_follow_ups: unsettled, ..erased },
            })
        };
        let count = |erased: &Erased| erased.requests + erased.dropped_follow_ups;
        match (&plan.request, plan.including_unsettled) {
            _ if plan.dry_run => erasing.await,
            (_, true) => {
                self.act_in_bulk("erase_including_unsettled", target, erasing, count).await
            }
            (Some(id), false) => self.erase(id).await,
            (None, false) => self.act_in_bulk("erase", target, erasing, count).await,
        }
    }

    /// Counts the unsettled follow-ups, and the leased ones among them. It drops them if the plan says so.
    /// A dropped one can stay pending until its turn, so `dropped` keeps their ids out of a later count.
    async fn unsettled_of(
        &self,
        plan: &Erase,
        dropped: &mut HashSet<String>,
    ) -> Result<[u64; 2], Error> {
        let drops = plan.including_unsettled && !plan.dry_run;
        let (mut cursor, mut counts) = (Some(String::new()), [0, 0]);
        let is_meant = |id: &RequestId| plan.request.as_ref().is_none_or(|meant| meant == id);
        let (scope, all) = (Some(&plan.scope), Filter::default());
        while let Some(mut chunk) = self.next_matching(scope, &all, &mut cursor, CHUNK_ROWS).await?
        {
            chunk.retain(|found| is_meant(&found.request) && !dropped.contains(&found.id));
            counts[0] += chunk.len() as u64;
            counts[1] += if drops && !chunk.is_empty() {
                nesting::check_write(self, None)?;
                dropped.extend(chunk.iter().map(|found| found.id.clone()));
                let deadline = self.settings.patience();
                bounded(deadline, self.store().blank(&chunk, deadline)).await?
            } else {
                chunk.iter().filter(|found| found.leased).count() as u64
            };
        }
        if drops {
            self.skip_all(scope, &all, is_meant).await?;
        }
        Ok(counts)
    }
}

/// Counts what an erasure has to leave, and gives the rest. A tombstone's follow-ups may still have errors.
fn erasable(mut entries: Vec<Entry>, erased: &mut Erased) -> Vec<Entry> {
    for entry in &entries {
        erased.unfinished_jobs += u64::from(entry.header.state.is_unfinished());
        erased.unsettled_follow_ups += entry.unsettled;
    }
    // By the stored state: a result that has expired is still there until it is swept.
    entries.retain(|entry| entry.header.state.replays() || entry.header.state == State::Expired);
    entries
}
