//! Stories about refunds, which are jobs that an order starts and a webhook wakes.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use idem_test_servers::try_until;
use tokio::time::timeout;
use uuid::Uuid;

use crate::drill::messages::{Errand, Kind, Order, Point, Refund, Reply, Twist, account};
use crate::drill::stage::Stage;
use crate::drill::tally::{Branch, TALLY};

/// Enough for every worker to find some of them due.
const PILE: usize = 40;

/// Sends an order that starts a refund. A webhook follows at once, if the refund is to wait for one.
pub async fn start(stage: &Stage, refund: Refund) -> Result<()> {
    let order = starter(stage, refund);
    let reply = send(stage, order).await?;
    wake(stage, order, &reply).await
}

/// Sends the webhook just as the refund, which has found no news, goes into its pause.
pub async fn wake_from_pause(stage: &Stage) -> Result<()> {
    let order = starter(stage, Refund::Waits);
    let sprung = stage.outside.trap(order.request, Point::NoNews);
    let reply = send(stage, order).await?;
    if let Ok(Ok(caught)) = timeout(Duration::from_secs(5), sprung).await {
        caught.release();
    }
    wake(stage, order, &reply).await
}

/// Starts many refunds in one commit, so that the workers race to take them.
pub async fn pile_up(stage: &Stage) -> Result<()> {
    let errand = Some(Errand::Start(Refund::Completes));
    let orders = [(); PILE].map(|()| Order { errand, follow_ups: 0, ..stage.order(Kind::Batched) });
    let replies = stage.send_batch(&stage.any_worker(), &orders, Twist::None).await;
    if !matches!(replies[0], Reply::Answer { .. }) {
        return Ok(());
    }
    let owners = || {
        orders.map(|it| stage.outside.progress(it.request).begun_by.map(|it| it.as_ptr().addr()))
    };
    try_until("a pile of refunds has begun", || async { Ok(!owners().contains(&None)) }).await?;
    if HashSet::from(owners()).len() > 1 {
        TALLY.reach(stage.backend, Branch::PileShared);
    }
    Ok(())
}

/// Sends the webhook that the refund of `order` waits for, if it waits for one.
pub async fn wake(stage: &Stage, order: Order, reply: &Reply) -> Result<()> {
    let (Some(Errand::Start(Refund::Waits)), Reply::Answer { refund: Some(key), .. }) =
        (order.errand, reply)
    else {
        return Ok(());
    };
    let errand = Errand::Wake { request: order.request, job: Uuid::parse_str(key)?.into_bytes() };
    let webhook = stage.order_where(any_kind(stage), |it| account(it) == account(order.request));
    send(stage, Order { errand: Some(errand), ..webhook }).await.map(drop)
}

fn starter(stage: &Stage, refund: Refund) -> Order {
    Order { errand: Some(Errand::Start(refund)), ..stage.order(any_kind(stage)) }
}

fn any_kind(stage: &Stage) -> Kind {
    [Kind::Order, Kind::Explicit, Kind::Joined, Kind::Batched][stage.random().usize(..4)]
}

/// Gives the final reply. An order that is to come in a batch first does so.
async fn send(stage: &Stage, order: Order) -> Result<Reply> {
    if order.kind == Kind::Batched {
        stage
            .send_batch(&stage.any_worker(), &[order, stage.order(Kind::Batched)], Twist::None)
            .await;
    }
    stage.settle(order).await
}
