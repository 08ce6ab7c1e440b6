//! Whether a first attempt costs more in a ledger of ten times the rows.

use anyhow::Result;
use idem_core::{Ledger, RequestId};

use super::ledgers::{ACCOUNTS, Filled, scope};
use super::order::{self, OPERATION, Shop};
use super::report::{Measured, Target, count};
use super::rounds::{Effort, Load, Way};

pub async fn measure<D: Filled<Store: Shop>>(rows: u64, effort: Effort) -> Result<Measured> {
    let (small, large) = tokio::try_join!(ledger::<D>(rows), ledger::<D>(10 * rows))?;
    let load = Load::first(8);
    let round = async |way: &&Way, time| load.round(way, time / 2).await;
    let [few, many] = effort.compare([&small.1, &large.1], round).await?;
    for (database, way) in [small, large] {
        order::check(database.store().orders().await?, way.firsts())?;
    }
    let [smaller, larger] = [rows, 10 * rows].map(|rows| format!("{} rows", count(rows)));
    let (name, ratio) = (format!("{larger} / {smaller}"), many.median / few.median);
    let measured = Measured::new(many.median).rate(smaller, few).rate(larger, many);
    Ok(measured.finding(name, ratio, Some(Target::AtLeast(0.8))))
}

/// New requests go to the accounts that are there, so that they land all over the index.
async fn ledger<D: Filled<Store: Shop>>(rows: u64) -> Result<(D, Way)> {
    let database = D::with(rows, 0).await?;
    database.store().set_up().await?;
    let ledger = Ledger::new(database.store().clone());
    let way = Way::new(move |_, key| {
        let (ledger, scope) = (ledger.clone(), scope(fastrand::u64(..ACCOUNTS)));
        async { Shop::place(ledger, RequestId::new(scope, OPERATION, key)?).await }
    });
    Ok((database, way))
}
