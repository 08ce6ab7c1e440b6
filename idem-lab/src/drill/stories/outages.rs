//! Stories in which an outage strands one user's work, and an operator deals with it in bulk.

use std::time::Duration;

use anyhow::Result;
use idem_test_servers::try_until;
use tokio::time::sleep;

use crate::drill::messages::{Act, BYSTANDER, Bulk, Kind, Order, STRANDED, Twist, account};
use crate::drill::outside::Service;
use crate::drill::stage::Stage;

/// Every user is in this one, so that an action which strays from its scope meets another user.
const ACCOUNT: i64 = 1;

/// The services come back for the bystander, so a stray retry or resumption would succeed, and show.
pub async fn strand_bystander(stage: &Stage) -> Result<()> {
    strand(stage, BYSTANDER).await?;
    stage.outside.restore(BYSTANDER, Service::Provider);
    stage.outside.restore(BYSTANDER, Service::Warehouse);
    Ok(())
}

/// The operator resumes a new user's jobs, and then deals with the follow-ups by `action`.
pub async fn recover(stage: &Stage, action: Bulk) -> Result<()> {
    // A request's number is new, so it can name a user too.
    let user = u32::try_from(stage.order(Kind::Stranded).request)? + 1;
    let order = strand(stage, user).await?;
    stage.outside.restore(user, Service::Provider);
    try_until("a user's jobs complete", || async {
        let [held, completed] = count(stage, user, ["held", "completed"]).await;
        // Crashes can use up a job's attempts again.
        if held > 0 {
            stage.operate(order, Act::Bulk(Bulk::Resume)).await?;
        }
        Ok(completed == 2 * STRANDED)
    })
    .await?;
    if action == Bulk::Retry {
        stage.outside.restore(user, Service::Warehouse);
    }
    stage.operate(order, Act::Bulk(action)).await.map(drop)
}

/// Leaves the user with held jobs, and with dead follow-ups that each block another. Gives an order of theirs.
async fn strand(stage: &Stage, user: u32) -> Result<Order> {
    let new =
        |kind| Order { user: Some(user), ..stage.order_where(kind, |it| account(it) == ACCOUNT) };
    for _ in 0..STRANDED {
        stage.settle(new(Kind::Stranded)).await?;
        stage.settle_with(new(Kind::StrandedJob), Twist::Accept).await?;
    }
    let is_stranded = || async { Ok(count(stage, user, ["held", "dead"]).await == [STRANDED; 2]) };
    try_until("a user's work is stranded", is_stranded).await.map(|()| new(Kind::Stranded))
}

/// How many of the user's requests and follow-ups are in each state: none, while the server is down.
async fn count(stage: &Stage, user: u32, states: [&str; 2]) -> [i64; 2] {
    // Each look takes a new connection, so it does not look often.
    sleep(Duration::from_millis(200)).await;
    let theirs = format!("account = '{ACCOUNT}' AND user_id = '{user}'");
    let found = stage.database().users(&theirs).await.unwrap_or_default();
    states.map(|state| found.get(&(user, state.into())).copied().unwrap_or(0))
}
