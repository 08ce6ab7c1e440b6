//! Stories about single keys, most of them with an operator.

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use crate::drill::format_1;
use crate::drill::messages::{Act, Kind, Mode, Order, Point, Reply, Twist, account};
use crate::drill::outside::loses_first_reply;
use crate::drill::stage::Stage;
use crate::drill::tally::{Branch, TALLY};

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
    let order = stage.order_where(Kind::HeldJob, loses_first_reply);
    stage.conclude(order).await.map(drop)
}

/// Cancels a job wherever a worker has got to with it.
pub async fn cancel(stage: &Stage) -> Result<()> {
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
pub async fn escape(stage: &Stage, mode: Mode) -> Result<()> {
    let count = if mode == Mode::Batch { 2 } else { 1 };
    let orders = Vec::from_iter((0..count).map(|_| stage.order(Kind::Escaping(mode))));
    stage.send_batch(&stage.any_worker(), &orders, Twist::Careless).await;
    for order in orders {
        stage.conclude(order).await?;
    }
    Ok(())
}

/// A delayed follow-up, and one behind it in its line.
pub async fn queue_up(stage: &Stage) -> Result<()> {
    let line = Some(stage.line());
    for delayed in [true, false] {
        let order = stage.order_where(Kind::Order, |request| account(request) == 1);
        stage.settle(Order { line, delayed, ..order }).await?;
    }
    Ok(())
}

async fn race(stage: &Stage, order: Order, act: Act) -> Result<()> {
    let worker = stage.any_worker();
    tokio::join!(stage.send(&worker, order, Twist::None), stage.operate(order, act)).1.map(drop)
}

/// Sends each order of a ledger in format 1 again.
pub async fn replay_format_1(stage: &Stage) -> Result<()> {
    let orders =
        stream::iter(0..format_1::ORDERS).map(|request| Ok(Order::new(request, Kind::Order)));
    let replaying = orders.try_for_each_concurrent(8, async |order| {
        if let Reply::Answer { replayed: true, .. } = stage.settle(order).await? {
            TALLY.reach(stage.backend, Branch::Upgraded);
        }
        Ok(())
    });
    replaying.await
}
