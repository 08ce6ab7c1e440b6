//! Requests that take several turns, most of them an operator's. Each leaves nothing unfinished.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::timeout;

use super::messages::{ACCOUNTS, Act, Kind, Order, Point, Twist};
use super::outside::loses_first_reply;
use super::stage::{Stage, until};
use super::tally::{Branch, TALLY};

pub async fn any(stage: &Stage, random: &mut Rng) -> Result<()> {
    match random.u8(..9) {
        0 | 1 => void(stage, true).await,
        2 => void(stage, false).await,
        3 => erase(stage, stage.order(Kind::Erased)).await,
        4 => hold(stage).await,
        5 => cancel(stage).await,
        6 => cancel_in_call(stage).await,
        7 => escape(stage, Twist::EndByRollback).await,
        _ => escape(stage, Twist::EndByCommit).await,
    }
}

/// Tells each story until it has reached its branch.
pub async fn tour(stage: &Stage) -> Result<()> {
    let reach = async |branch: Branch| {
        until(&format!("the tour reaches {branch:?}"), || async {
            match branch {
                Branch::Voided => void(stage, false).await?,
                Branch::Erased => erase(stage, stage.order(Kind::Erased)).await?,
                Branch::JobHeld => hold(stage).await?,
                Branch::Cancelled => cancel(stage).await?,
                Branch::CancelledInCall => cancel_in_call(stage).await?,
                Branch::DeliveredLater => queue_up(stage).await?,
                _ => escape(stage, Twist::EndByRollback).await?,
            }
            Ok(TALLY.reached(stage.backend, branch) > 0)
        })
        .await
    };
    use Branch::*;
    for branch in [Voided, Erased, JobHeld, Cancelled, CancelledInCall, Ended, DeliveredLater] {
        reach(branch).await?;
    }
    Ok(())
}

/// Voids a key before its first attempt, or in a race with it.
pub async fn void(stage: &Stage, racing: bool) -> Result<()> {
    let order = stage.order(Kind::Voided);
    if racing {
        race(stage, order, Act::Void).await?
    } else {
        drop(stage.operate(order, Act::Void).await?)
    }
    stage.settle(order).await.map(drop)
}

pub async fn erase(stage: &Stage, order: Order) -> Result<()> {
    stage.settle(order).await?;
    race(stage, order, Act::Erase).await?;
    stage.settle(order).await.map(drop)
}

pub async fn forget(stage: &Stage) -> Result<()> {
    let order = Order { follow_ups: 0, ..stage.order(Kind::Forgotten) };
    erase(stage, order).await?;
    race(stage, order, Act::Forget).await?;
    stage.settle(order).await.map(drop)
}

pub async fn hold(stage: &Stage) -> Result<()> {
    let order = order_where(stage, Kind::HeldJob, loses_first_reply);
    stage.conclude(order).await.map(drop)
}

/// Cancels a job wherever a worker has got to with it.
async fn cancel(stage: &Stage) -> Result<()> {
    let order = stage.order(Kind::CancelledJob);
    stage.settle_with(order, Twist::Accept).await?;
    stage.operate(order, Act::Cancel).await?;
    stage.conclude(order).await.map(drop)
}

pub async fn cancel_in_call(stage: &Stage) -> Result<()> {
    let order = stage.order(Kind::CancelledJob);
    let sprung = stage.outside.trap(order.request, Point::AfterCharge);
    stage.settle_with(order, Twist::Accept).await?;
    let caught = timeout(Duration::from_secs(5), sprung).await;
    stage.operate(order, Act::Cancel).await?;
    if let Ok(Ok(caught)) = caught {
        caught.release();
    }
    stage.conclude(order).await.map(drop)
}

/// A handler ends its transaction, and the client tries again once that has been mended.
pub async fn escape(stage: &Stage, twist: Twist) -> Result<()> {
    let order = stage.order(Kind::Escaping);
    stage.send(&stage.any_worker(), order, twist).await;
    stage.conclude(order).await.map(drop)
}

/// A delayed follow-up, and one behind it in its line.
pub async fn queue_up(stage: &Stage) -> Result<()> {
    let line = Some(stage.line());
    for delayed in [true, false] {
        let order = order_where(stage, Kind::Order, |request| request % ACCOUNTS == 1);
        stage.settle(Order { line, delayed, ..order }).await?;
    }
    Ok(())
}

async fn race(stage: &Stage, order: Order, act: Act) -> Result<()> {
    let worker = stage.any_worker();
    tokio::join!(stage.send(&worker, order, Twist::None), stage.operate(order, act)).1.map(drop)
}

fn order_where(stage: &Stage, kind: Kind, suits: impl Fn(i64) -> bool) -> Order {
    loop {
        let order = stage.order(kind);
        if suits(order.request) {
            return order;
        }
    }
}
