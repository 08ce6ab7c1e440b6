//! Requests that take several turns. Each story leaves only work that the workers finish by themselves.

pub mod keys;
pub mod outages;
pub mod refunds;

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::{StreamExt, TryStreamExt, stream};
use idem_test_servers::try_until;
use tokio::time::sleep;

use super::messages::{Bulk, Kind, MODES, Mode, Order, Refund};
use super::stage::Stage;
use super::tally::{Branch, TALLY};

/// How many messages a mailing has.
pub const MAILING: i64 = 100;

#[derive(Clone, Copy, Debug)]
enum Story {
    Void { racing: bool },
    Erase,
    Hold,
    Cancel,
    CancelInCall,
    QueueUp,
    Mail,
    Escape(Mode),
    Refund(Refund),
    WakeFromPause,
    PileUp,
    Outage(Bulk),
}

/// Each story, with a branch that it should reach.
fn stories() -> Vec<(Story, Branch)> {
    let mut all = vec![
        (Story::Void { racing: false }, Branch::Voided),
        (Story::Void { racing: true }, Branch::Voided),
        (Story::Erase, Branch::Erased),
        (Story::Hold, Branch::JobHeld),
        (Story::Cancel, Branch::Cancelled),
        (Story::CancelInCall, Branch::CancelledInCall),
        (Story::QueueUp, Branch::DeliveredLater),
        // Only a fault shows what a relay has leased ahead.
        (Story::Mail, Branch::First),
        (Story::Refund(Refund::Waits), Branch::Started),
        (Story::Refund(Refund::Fails), Branch::Announced),
        (Story::WakeFromPause, Branch::Woken),
        (Story::PileUp, Branch::PileShared),
    ];
    all.extend(MODES.map(|mode| (Story::Escape(mode), Branch::of_escape(mode))));
    all.extend(
        [Bulk::Retry, Bulk::Skip, Bulk::Erase].map(|it| (Story::Outage(it), Branch::of_bulk(it))),
    );
    all
}

async fn tell(stage: &Stage, story: Story) -> Result<()> {
    match story {
        Story::Void { racing } => keys::void(stage, racing).await?,
        Story::Erase => keys::erase(stage, stage.order(Kind::Erased)).await?,
        Story::Hold => keys::hold(stage).await?,
        Story::Cancel => keys::cancel(stage).await?,
        Story::CancelInCall => keys::cancel_in_call(stage).await?,
        Story::QueueUp => keys::queue_up(stage).await?,
        Story::Mail => {
            drop(stage.settle(Order { follow_ups: MAILING, ..stage.order(Kind::Mailing) }).await?)
        }
        Story::Escape(mode) => keys::escape(stage, mode).await?,
        Story::Refund(refund) => refunds::start(stage, refund).await?,
        Story::WakeFromPause => refunds::wake_from_pause(stage).await?,
        Story::PileUp => refunds::pile_up(stage).await?,
        Story::Outage(action) => outages::recover(stage, action).await?,
    }
    Ok(())
}

pub async fn any(stage: &Stage, random: &mut Rng) -> Result<()> {
    let stories = stories();
    tell(stage, stories[random.usize(..stories.len())].0).await
}

/// Tells each story until its branch has been reached.
pub async fn tour(stage: &Stage) -> Result<()> {
    let touring =
        stream::iter(stories()).map(Ok).try_for_each_concurrent(3, async |(story, branch)| {
            let is_reached = || TALLY.reached(stage.backend, branch) > 0;
            try_until(&format!("{story:?} reaches {branch:?}"), || async {
                tell(stage, story).await?;
                if !is_reached() {
                    // The workers may still reach it, and telling it again at once would swamp them.
                    sleep(Duration::from_millis(700)).await;
                }
                Ok(is_reached())
            })
            .await
        });
    touring.await
}
