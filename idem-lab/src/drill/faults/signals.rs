//! Killing and stopping workers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use idem_test_servers::try_until;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::drill::messages::{Backend, Errand, Kind, Order, Point, Refund, Reply, Twist};
use crate::drill::outside::Caught;
use crate::drill::stage::{Stage, is_final};
use crate::drill::stories::{MAILING, refunds};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    Kill,
    Stop,
}

impl Signal {
    pub fn name(self) -> &'static str {
        if self == Self::Kill { "kill -9" } else { "SIGSTOP" }
    }
}

pub const POINTS: [Option<(Point, Kind)>; 15] = [
    None,
    Some((Point::Handler, Kind::Order)),
    Some((Point::Handler, Kind::Joined)),
    Some((Point::Handler, Kind::Batched)),
    Some((Point::Committed, Kind::Order)),
    Some((Point::Delivered, Kind::Order)),
    Some((Point::Buffered, Kind::Mailing)),
    Some((Point::Begun, Kind::Batched)),
    Some((Point::NoNews, Kind::Order)),
    Some((Point::Step, Kind::RepeatingJob)),
    Some((Point::BeforeCharge, Kind::RepeatingJob)),
    Some((Point::AfterCharge, Kind::RepeatingJob)),
    Some((Point::BeforeCharge, Kind::ProbingJob)),
    Some((Point::AfterCharge, Kind::ProbingJob)),
    Some((Point::BeforeCharge, Kind::HeldJob)),
];

pub fn name(point: Option<(Point, Kind)>) -> String {
    let Some((point, kind)) = point else { return "at any instant".into() };
    let charge = match kind {
        Kind::ProbingJob => "charge with a probe",
        Kind::HeldJob => "charge that needs an operator",
        _ => "repeatable charge",
    };
    match point {
        Point::Handler if kind == Kind::Joined => "before the caller's commit".into(),
        Point::Handler if kind == Kind::Batched => "in a batch's handler".into(),
        Point::Handler => "in the handler".into(),
        Point::Committed => "between commit and reply".into(),
        Point::Delivered => "between delivery and settling".into(),
        Point::Buffered => "with messages leased ahead".into(),
        Point::Begun => "among many jobs that were taken together".into(),
        Point::NoNews => "as a job is about to pause".into(),
        Point::Step => "in a job's local step".into(),
        Point::Refunded => "after a job's last step".into(),
        Point::BeforeCharge => format!("before a {charge} arrives"),
        Point::AfterCharge => format!("after a {charge}"),
    }
}

/// A new order that comes to `point`.
fn order_for(stage: &Stage, point: Point, kind: Kind) -> Order {
    let order = stage.order(kind);
    match point {
        Point::Buffered => Order { follow_ups: MAILING, ..order },
        Point::Begun => Order { errand: Some(Errand::Start(Refund::Completes)), ..order },
        Point::NoNews => Order { errand: Some(Errand::Start(Refund::Waits)), ..order },
        _ => order,
    }
}

/// Does all that the order needs from a client, an operator or a webhook.
async fn see_through(stage: &Stage, order: Order) -> Result<()> {
    refunds::wake(stage, order, &stage.conclude(order).await?).await
}

/// Sends a new order, and pauses the worker that brings it to `point`. The task gives the reply.
pub async fn catch(
    stage: &Arc<Stage>,
    order: Order,
    point: Point,
) -> Result<Option<(Caught, JoinHandle<Reply>)>> {
    let (mut sprung, shared) = (stage.outside.trap(order.request, point), stage.clone());
    let (failed, has_failed) = oneshot::channel();
    let first = tokio::spawn(async move {
        let mut orders = vec![order];
        if order.kind == Kind::Batched {
            orders.extend(
                [(); 9].map(|()| Order { errand: order.errand, ..shared.order(Kind::Batched) }),
            );
        }
        let reply =
            shared.send_batch(&shared.any_worker(), &orders, Twist::Report).await.swap_remove(0);
        if !is_final(&reply) {
            let _ = failed.send(());
        }
        reply
    });
    tokio::select! {
        caught = &mut sprung => return Ok(Some((caught?, first))),
        Ok(()) = has_failed => {}
        // The relays may be far behind.
        () = sleep(Duration::from_secs(10)) => {}
    }
    drop(sprung);
    first.await?;
    see_through(stage, order).await.map(|()| None)
}

/// Kills a worker at `point`, and does not wait for the others to finish its work.
pub async fn kill_at(stage: &Arc<Stage>, point: Point, kind: Kind) -> Result<()> {
    match catch(stage, order_for(stage, point, kind), point).await? {
        Some((caught, _)) => stage.replace(&caught.worker).await,
        None => Ok(()),
    }
}

/// Says whether the worker was struck at that point, and the others finished its work without it.
pub async fn strike(
    stage: &Arc<Stage>,
    signal: Signal,
    point: Option<(Point, Kind)>,
    tries: u32,
) -> Result<bool> {
    let Some((point, kind)) = point else { return strike_now(stage, signal).await };
    let order = order_for(stage, point, kind);
    let Some((caught, first)) = catch(stage, order, point).await? else { return Ok(false) };
    let worker = caught.worker.clone();
    let Some(reserved) = worker.reserve() else {
        caught.release();
        first.await?;
        return see_through(stage, order).await.map(|()| false);
    };
    let mut recovery = std::pin::pin!(async {
        see_through(stage, order).await?;
        try_until("the others finish the work", || async {
            let progress = stage.outside.progress(order.request);
            Ok(match point {
                Point::Delivered => progress.repeated,
                Point::Buffered => progress.repeated && progress.mailed == MAILING,
                Point::Begun | Point::NoNews => progress.refunded,
                _ => true,
            })
        })
        .await
    });
    let overtaken = if signal == Signal::Kill {
        stage.replace(&caught.worker).await?;
        drop((caught, reserved));
        recovery.await.map(|()| true)?
    } else {
        // A stopped process keeps SQLite's write lock, so there the others can only wait for it.
        let must_wait = stage.backend == Backend::Sqlite
            && [Point::Handler, Point::Step, Point::NoNews].contains(&point);
        // At other points, take the lock first, so that the worker is not stopped while it has it.
        let mut lock = None;
        if stage.backend == Backend::Sqlite && !must_wait {
            lock = stage.database().write_lock().await?;
        }
        let stopped = caught.worker.stop().await?;
        let may_block = stage.backend == Backend::Sqlite && lock.take().is_none();
        let limit = if may_block { 1500 } else { 15_000 };
        let limit = Duration::from_millis(limit + 500 * u64::from(tries));
        let recovered = timeout(limit, &mut recovery).await;
        drop((stopped, reserved));
        // Without its reply, a delivery is sure to be repeated.
        if matches!(point, Point::Delivered | Point::Buffered) {
            drop(caught);
        } else {
            caught.release();
        }
        match recovered {
            Ok(recovered) => recovered.map(|()| true)?,
            Err(_) => recovery.await.map(|()| must_wait)?,
        }
    };
    first.await?;
    Ok(overtaken && (point != Point::Buffered || stage.outside.progress(order.request).orphaned))
}

async fn strike_now(stage: &Stage, signal: Signal) -> Result<bool> {
    let worker = stage.any_worker();
    let Some(_reserved) = worker.reserve() else { return Ok(false) };
    if signal == Signal::Kill {
        stage.replace(&worker).await?;
    } else {
        let _stopped = worker.stop().await?;
        sleep(Duration::from_millis(stage.random().u64(100..2000))).await;
    }
    Ok(true)
}
