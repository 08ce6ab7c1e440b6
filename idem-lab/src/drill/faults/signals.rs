//! Killing and stopping workers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::drill::messages::{Backend, Kind, Order, Point, Reply, Twist};
use crate::drill::outside::Caught;
use crate::drill::stage::{Stage, is_final, until};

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

pub const POINTS: [Option<(Point, Kind)>; 12] = [
    None,
    Some((Point::Handler, Kind::Order)),
    Some((Point::Handler, Kind::Joined)),
    Some((Point::Handler, Kind::Batched)),
    Some((Point::Committed, Kind::Order)),
    Some((Point::Delivered, Kind::Order)),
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
        Point::Step => "in a job's local step".into(),
        Point::BeforeCharge => format!("before a {charge} arrives"),
        Point::AfterCharge => format!("after a {charge}"),
    }
}

/// Sends a new order, and holds the worker that brings it to `point`. The task gives the reply.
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
            orders.extend([(); 9].map(|()| shared.order(Kind::Batched)));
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
    // Or a job might be left held.
    stage.conclude(order).await.map(|_| None)
}

/// Says whether the worker was struck at that point, and the others finished its work without it.
pub async fn strike(
    stage: &Arc<Stage>,
    signal: Signal,
    point: Option<(Point, Kind)>,
    tries: u32,
) -> Result<bool> {
    let Some((point, kind)) = point else { return strike_now(stage, signal).await };
    let order = stage.order(kind);
    let Some((caught, first)) = catch(stage, order, point).await? else { return Ok(false) };
    let worker = caught.worker.clone();
    let Some(reserved) = worker.reserve() else {
        caught.release();
        first.await?;
        return stage.conclude(order).await.map(|_| false);
    };
    let mut recovery = std::pin::pin!(async {
        stage.conclude(order).await?;
        let repeated = || async { Ok(stage.outside.had_repeat(order.request)) };
        if point == Point::Delivered {
            until("the follow-up is delivered again", repeated).await?;
        }
        anyhow::Ok(())
    });
    let overtaken = if signal == Signal::Kill {
        stage.replace(&caught.worker).await?;
        drop((caught, reserved));
        recovery.await.map(|()| true)?
    } else {
        // A stopped process keeps SQLite's write lock, so there the others can only wait for it.
        let must_wait =
            stage.backend == Backend::Sqlite && [Point::Handler, Point::Step].contains(&point);
        // Elsewhere, make sure that its other work does not have the lock.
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
        if point == Point::Delivered {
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
    Ok(overtaken)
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
