//! Chooses the cuts, and compares what each leaves with what had been told.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use idem_core::Ledger;
use idem_sqlite::SqliteStore;
use idem_sqlite::rusqlite;

use crate::disk::{Disk, Fate};
use crate::tape::{Change, Event, FILES, KINDS, Told};
use crate::traffic::id;

const SEED: u64 = 1;
const CUTS: usize = 120;
const CUTS_AFTER_EACH_KIND: usize = 14;
/// The newest orders are also retried, through the ledger.
const RETRIES: usize = 5;

pub enum Loss {
    Untrue(Told),
    /// The files do not open, or contradict themselves.
    Damage(anyhow::Error),
}

impl std::fmt::Debug for Loss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Untrue(told) => write!(f, "no longer true: {told:?}"),
            Self::Damage(error) => write!(f, "damage: {error:#}"),
        }
    }
}

/// Gives each loss with the position of its cut.
pub async fn cut_everywhere(events: &[Event]) -> Result<Vec<(usize, Loss)>> {
    let mut random = Rng::with_seed(SEED);
    let cuts = choose(events, &mut random)?;
    let (mut disk, mut told, mut losses) = (Disk::default(), Vec::new(), Vec::new());
    let mut blank_logs = 0;
    for (position, event) in events.iter().enumerate() {
        match event {
            Event::Change { file, change } => disk.change(*file, position, change),
            Event::Sync { file, began } => disk.sync(*file, *began),
            Event::Told(news) => told.push(*news),
        }
        if !cuts.contains(&position) {
            continue;
        }
        let (folder, kept) = (tempfile::tempdir()?, [0.0, 0.0, 0.5, 0.9][random.usize(..4)]);
        if begins_log(event) {
            disk.cut(folder.path(), || Fate::OnlyLength)?;
        } else {
            let otherwise = [Fate::Lost, Fate::Lost, Fate::OnlyLength][random.usize(..3)];
            disk.cut(folder.path(), || if random.f64() < kept { Fate::Kept } else { otherwise })?;
        }
        blank_logs += u32::from(std::fs::read(folder.path().join(FILES[1]))?.starts_with(&[0; 4]));
        match orders(&folder.path().join(FILES[0])).await {
            Ok(orders) => {
                let untrue = told.iter().filter(|told| !is_true(told, &orders));
                losses.extend(untrue.map(|told| (position, Loss::Untrue(*told))));
            }
            Err(error) => losses.push((position, Loss::Damage(error))),
        }
    }
    ensure!(blank_logs > 0, "no cut left a log that begins with zeros");
    Ok(losses)
}

fn begins_log(event: &Event) -> bool {
    matches!(event, Event::Change { file: 1, change: Change::Write { at: 0, .. } })
}

/// Just after someone was told, where a missing sync shows; at truncations, and at the header that
/// follows one; and then anywhere.
fn choose(events: &[Event], random: &mut Rng) -> Result<BTreeSet<usize>> {
    let start = events.iter().position(|event| matches!(event, Event::Told(_)));
    let span = start.context("nobody was told anything")?..events.len();
    ensure!(span.len() >= CUTS, "the tape is too short");
    let mut cuts = BTreeSet::new();
    let mut cut_after = |count, wanted: &dyn Fn(&Event) -> bool| {
        let places = span.clone().filter(|position| wanted(&events[*position]));
        cuts.extend(random.choose_multiple(places, count));
    };
    for kind in KINDS {
        let wanted = |event: &Event| matches!(event, Event::Told(told) if told.kind == kind);
        ensure!(events.iter().any(wanted), "the traffic had no {kind:?}");
        cut_after(CUTS_AFTER_EACH_KIND, &wanted);
    }
    cut_after(5, &|event| matches!(event, Event::Change { change: Change::Truncate { .. }, .. }));
    let truncations = span.clone().filter(|position| {
        matches!(events[*position], Event::Change { file: 1, change: Change::Truncate { .. } })
    });
    let next_header = |from| (from..events.len()).find(|position| begins_log(&events[*position]));
    cuts.extend(truncations.filter_map(next_header).take(3));
    while cuts.len() < CUTS {
        cuts.insert(random.usize(span.clone()));
    }
    Ok(cuts)
}

fn is_true(told: &Told, orders: &BTreeMap<i64, i64>) -> bool {
    orders.get(&told.key).is_some_and(|found| told.attempt.is_none_or(|told| told == *found))
}

/// Starts up as an application would, and gives the attempt that wrote each key's order.
async fn orders(path: &Path) -> Result<BTreeMap<i64, i64>> {
    let store = SqliteStore::open(path).await?;
    let tx = store.transaction().await?;
    let integrity: String = tx.query_row("PRAGMA integrity_check", [], |row| row.get(0))?;
    ensure!(integrity == "ok", "{integrity}");
    let orders: Vec<(i64, i64, i64)> = tx
        .prepare("SELECT key, attempt, seat FROM orders ORDER BY key")?
        .query_map([], |row| row.try_into())?
        .collect::<rusqlite::Result<_>>()?;
    let keys: Vec<i64> = tx
        .prepare("SELECT CAST(key AS INTEGER) FROM idem_requests ORDER BY 1")?
        .query_map([], |row| row.get(0))?
        .collect::<rusqlite::Result<_>>()?;
    drop(tx);
    ensure!(orders.iter().map(|(key, ..)| key).eq(&keys), "the orders and the keys differ");

    let ledger = Ledger::new(store);
    for (key, attempt, seat) in orders.iter().rev().take(RETRIES) {
        let id = id(*key)?;
        let retry =
            ledger.execute(&id, seat, async |_| -> Result<i64> { bail!("{key} ran again") });
        ensure!(retry.await?.value == *attempt, "{key} replays another attempt's result");
    }
    Ok(orders.into_iter().map(|(key, attempt, _)| (key, attempt)).collect())
}
