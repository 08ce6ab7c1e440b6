//! Cutting and stalling connections to PostgreSQL.

use anyhow::{Result, ensure};
use idem_test_servers::{Fault as Loss, Proxy, try_until};

use crate::drill::lock::lock;
use crate::drill::messages::{Kind, Order, Reply, Twist, key};
use crate::drill::stage::Stage;
use crate::drill::tally::{Branch, TALLY};

/// With its terminator, which `READ COMMITTED` lacks.
const COMMIT: &[u8] = b"COMMIT\0";

/// How many faults one worker and its proxy meet. The connections that they stalled stay open until then.
const USES: u64 = 10;

/// What the worker is sending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Login,
    Begin,
    Claim,
    Write,
    Receipt,
    Commit,
    Rollback,
}

pub const MOMENTS: [Moment; 7] = {
    use Moment::*;
    [Login, Begin, Claim, Write, Receipt, Commit, Rollback]
};

impl Moment {
    pub fn name(self) -> &'static str {
        match self {
            Self::Login => "the login",
            Self::Begin => "BEGIN",
            Self::Claim => "the claim",
            Self::Write => "the handler's write",
            Self::Receipt => "the receipt",
            Self::Commit => "COMMIT",
            Self::Rollback => "ROLLBACK",
        }
    }

    /// Values where there are any, since a cached statement's text is not sent.
    fn needle(self, order: Order) -> Vec<u8> {
        match self {
            Self::Login => b"database\0".into(),
            Self::Begin => b"BEGIN".into(),
            Self::Claim => key(order.request).into(),
            Self::Write => b"placed".into(),
            Self::Receipt => br#""padding""#.into(),
            Self::Commit => COMMIT.into(),
            Self::Rollback => b"ROLLBACK".into(),
        }
    }
}

/// Says whether the loss happened, and at `COMMIT` whether the retry settled it the expected way.
pub async fn lose(stage: &Stage, loss: Loss, moment: Moment) -> Result<bool> {
    let spare = lock(&stage.spares).pop_if(|_| moment != Moment::Login);
    let (proxy, worker) = match spare {
        Some(spare) => spare,
        None => {
            let proxy = Proxy::start(&stage.database().address).await;
            let worker = stage.spawn(proxy.url().into())?;
            (proxy, worker)
        }
    };
    let fired_before = proxy.fired();
    if moment != Moment::Login {
        stage.send(&worker, stage.order(Kind::Order), Twist::None).await;
    }
    let order = stage.order(Kind::Order);
    proxy.arm(&moment.needle(order), loss);
    let twist = if moment == Moment::Rollback { Twist::Refuse } else { Twist::None };
    let reply = stage.send(&worker, order, twist).await;
    ensure!(!matches!(reply, Reply::Fatal(_)), "{order:?} was told not to try again: {reply:?}");
    // The connection is still stalled, so it is up to the server to free the key.
    let retry = stage.settle(order).await?;
    let settled = matches!(retry, Reply::Answer { .. });
    ensure!(settled, "{order:?} was told {reply:?}, and then {retry:?}");
    // The worker must get over its bad connection too.
    let answered = || async {
        let reply = stage.send(&worker, order, Twist::None).await;
        Ok(matches!(reply, Reply::Answer { .. }))
    };
    let fired = proxy.fired() > fired_before;
    try_until("the worker answers again", answered).await?;
    // A proxy that has not fired is still armed.
    if fired && moment != Moment::Login && proxy.fired() < USES {
        lock(&stage.spares).push((proxy, worker));
    } else {
        worker.kill().await?;
    }

    let replayed = matches!(retry, Reply::Answer { replayed: true, .. });
    if reply == Reply::CommitUnknown {
        let branch = if replayed { Branch::UnknownThenReplayed } else { Branch::UnknownThenRan };
        TALLY.reach(stage.backend, branch);
    }
    let arrived = matches!(loss, Loss::CutAfter | Loss::StallAfter);
    Ok(fired && (moment != Moment::Commit || reply == Reply::CommitUnknown && replayed == arrived))
}

pub async fn lose_busy(stage: &Stage, loss: Loss) -> Result<bool> {
    let fired = || lock(&stage.proxy).as_ref().map(Proxy::fired);
    let before = fired();
    lock(&stage.proxy).iter().for_each(|proxy| proxy.arm(COMMIT, loss));
    try_until("the worker commits", || async { Ok(fired() > before) }).await.map(|()| true)
}
