//! Losing the primary, and going on with its standby.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use idem_test_servers::{Cluster, Replication, try_until};
use tokio::task::spawn_blocking;

use crate::drill::audit::{self, Violation};
use crate::drill::books::Database;
use crate::drill::clients::{Clients, Traffic};
use crate::drill::evidence::Evidence;
use crate::drill::messages::{Backend, Kind, Order, Reply, Twist};
use crate::drill::site::Purpose;
use crate::drill::stage::{PATIENCE, Stage};
use crate::drill::tally::{Branch, TALLY};

/// On a busy machine, a commit can run out of time before it comes to wait for the standby.
const TRIES: u32 = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standby {
    Synchronous,
    /// It goes down, and then the primary restarts and shows commits that were waiting for it.
    SynchronousAndBehind,
    /// It goes down, and the primary carries on.
    Asynchronous,
}

pub const STANDBYS: [Standby; 3] =
    [Standby::Synchronous, Standby::SynchronousAndBehind, Standby::Asynchronous];

impl Standby {
    pub fn name(self) -> &'static str {
        match self {
            Self::Synchronous => "failover, synchronous",
            Self::SynchronousAndBehind => {
                "failover, synchronous, after a restart without the standby"
            }
            Self::Asynchronous => "failover, asynchronous",
        }
    }
}

/// Audits three times: the old primary, the standby as it is promoted, and the standby at the end.
pub async fn fail_over(backend: Backend, how: Standby, seed: u64) -> Result<Vec<Violation>> {
    let stage = Stage::set(backend, Purpose::Failover, seed, None).await?;
    let primary = stage.site.servers[0].clone();
    let lossy = how == Standby::Asynchronous;
    let replication = if lossy { Replication::Asynchronous } else { Replication::Synchronous };
    let standby = Arc::new(on(&primary, move |it| it.standby(replication)).await?);
    let promoted = Database { backend, address: standby.url().into() };

    let clients = Clients::start(&stage, Traffic::Unattended);
    let replicated = || async { Ok(promoted.count("SELECT count(*) FROM entries").await? >= 100) };
    try_until("the standby has orders", replicated).await?;
    if how != Standby::Synchronous {
        on(&standby, Cluster::crash).await?;
    }
    match how {
        Standby::Synchronous => {}
        Standby::SynchronousAndBehind => tempt_a_replay(&stage, &primary).await?,
        Standby::Asynchronous => {
            stage.settle(stage.order(Kind::Order)).await?;
            stage.settle(stage.order(Kind::RepeatingJob)).await?;
        }
    }
    on(&primary, Cluster::crash).await?;
    stage.close().await?;
    clients.stop().await?;

    if how != Standby::Synchronous {
        on(&standby, Cluster::resume).await?;
    }
    on(&standby, Cluster::promote).await?;
    TALLY.count_fault(backend, how.name().into());
    // Only the auditor sees the old primary again.
    on(&primary, Cluster::resume).await?;
    let (old, kept) = (stage.database().books().await?, promoted.books().await?);

    let (before, mut standing) = (stage.evidence(), stage.evidence());
    let mut violations = audit::at_any_time(&before, &old);
    if lossy {
        audit::excuse_losses(&mut standing, &old, &kept);
        let lost = first_answers(&before) - first_answers(&standing);
        TALLY.reach_many(backend, Branch::AnswerLost, lost);
        let forgotten = before.charges.len() - standing.charges.len();
        TALLY.reach_many(backend, Branch::ChargeForgotten, forgotten);
    }
    violations.extend(audit::at_any_time(&standing, &kept));

    stage.open_on(promoted, false).await?;
    let orders = before.told.iter().map(|told| (told.attempt.order.request, told.attempt.order));
    let retries = stream::iter(HashMap::<_, _>::from_iter(orders).into_values()).map(Ok);
    retries.try_for_each_concurrent(16, async |order| stage.settle(order).await.map(drop)).await?;
    let books = stage.finish(PATIENCE).await?;
    add_what_followed(&mut standing, &before, stage.evidence());
    violations.extend(audit::at_the_end(&standing, &books));
    Ok(violations)
}

/// Has a commit wait for the dead standby, restarts the primary so that it shows, and retries it.
/// An answer to the retry would be one that the failover is about to take back.
async fn tempt_a_replay(stage: &Stage, primary: &Arc<Cluster>) -> Result<()> {
    for _ in 0..TRIES {
        let order = stage.order(Kind::Order);
        let first = send_alone(stage, order).await?;
        on(primary, Cluster::restart).await?;
        let shown = format!("SELECT count(*) FROM entries WHERE request = {}", order.request);
        if first == Reply::CommitUnknown && stage.database().count(&shown).await? > 0 {
            // The auditor judges an answer. Any other failure means that the retry missed the record.
            if let Reply::CommitUnknown | Reply::Answer { .. } = send_alone(stage, order).await? {
                return Ok(());
            }
        }
    }
    bail!("no commit waited for the standby in {TRIES} tries")
}

/// Through a new worker, since the others' pools are full of commits that wait.
async fn send_alone(stage: &Stage, order: Order) -> Result<Reply> {
    let worker = stage.spawn(stage.database().address)?;
    let reply = stage.send(&worker, order, Twist::None).await;
    worker.kill().await.map(|()| reply)
}

fn add_what_followed(standing: &mut Evidence, before: &Evidence, mut all: Evidence) {
    let earlier: HashSet<_> = before.charges.iter().map(|charge| &charge.key).collect();
    standing.told.extend(all.told.drain(before.told.len()..));
    standing.deliveries.extend(all.deliveries.drain(before.deliveries.len()..));
    standing.notices.extend(all.notices.drain(before.notices.len()..));
    standing.charges.extend(all.charges.into_iter().filter(|it| !earlier.contains(&it.key)));
}

fn first_answers(evidence: &Evidence) -> usize {
    let is_first = |reply: &Reply| matches!(reply, Reply::Answer { replayed: false, .. });
    evidence.told.iter().filter(|told| is_first(&told.reply)).count()
}

async fn on<T: Send + 'static>(
    cluster: &Arc<Cluster>,
    act: impl FnOnce(&Cluster) -> Result<T> + Send + 'static,
) -> Result<T> {
    let cluster = cluster.clone();
    spawn_blocking(move || act(&cluster)).await?
}
