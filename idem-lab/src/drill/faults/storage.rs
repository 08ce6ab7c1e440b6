//! A SQLite file that cannot grow, and a PostgreSQL server that crashes.

use std::sync::Arc;

use anyhow::Result;
use tokio::task::spawn_blocking;

use super::signals::catch;
use crate::drill::messages::{Kind, Point, Reply, ToWorker, Twist};
use crate::drill::stage::{Stage, is_final};

/// Enough large orders to use up the file's free pages.
const FILLERS: usize = 100;

/// Says whether a large row, or a large result, found the file full.
pub async fn fill(stage: &Stage, twist: Twist) -> Result<bool> {
    let set_full = |full| stage.workers().iter().for_each(|it| it.send(ToWorker::Full(full)));
    let expected = if twist == Twist::LargeRow { "store_failure" } else { "commit_rejected" };
    set_full(true);
    let mut refused = None;
    for _ in 0..FILLERS {
        let order = stage.order(Kind::Order);
        if let Reply::NotDone { code, text } = stage.send(&stage.any_worker(), order, twist).await
            && text.contains("full")
        {
            refused = Some((order, code));
            break;
        }
    }
    // Leaves the other clients, the relays and the jobs time to run into it too.
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    set_full(false);
    let Some((order, code)) = refused else { return Ok(false) };
    stage.settle_with(order, twist).await?;
    Ok(code == expected)
}

/// Says whether the crash caught a handler after its write. On Citus, it is any one node that crashes.
pub async fn restart(stage: &Arc<Stage>) -> Result<bool> {
    let (order, servers) = (stage.order(Kind::Order), &stage.site.servers);
    let cluster = servers[stage.random().usize(..servers.len())].clone();
    let Some((caught, first)) = catch(stage, order, Point::Handler).await? else {
        return Ok(false);
    };
    spawn_blocking(move || cluster.restart()).await??;
    caught.release();
    let interrupted = !is_final(&first.await?);
    stage.settle(order).await?;
    Ok(interrupted)
}
