//! Far more requests at once than a worker has connections.

use anyhow::Result;
use futures_util::future::join_all;

use crate::drill::messages::{Kind, Order, Reply, Twist};
use crate::drill::stage::Stage;

/// Each is sent twice, to a worker with eight connections.
const ORDERS: usize = 150;

/// Says whether the worker lived through it.
pub async fn flood(stage: &Stage) -> Result<bool> {
    let worker = stage.any_worker();
    let orders = [(); ORDERS].map(|()| Order { follow_ups: 0, ..stage.order(Kind::Order) });
    let sends = orders.iter().chain(&orders).map(|&order| stage.send(&worker, order, Twist::None));
    Ok(!join_all(sends).await.contains(&Reply::Silence))
}
