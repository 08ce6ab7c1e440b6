//! Starting the background work, and answering the drill's messages.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use idem_core::Worker;
use tokio::runtime::Handle;

use super::joined::Caller;
use super::replies::failure;
use super::shop::Shop;
use super::stores::FULL;
use super::{link, orders, relays};
use crate::drill::messages::{FromWorker, SetUp, ToWorker};

const POLL: Duration = Duration::from_millis(500);

pub async fn serve<S: Caller>(store: S, set_up: &SetUp) -> anyhow::Result<()> {
    let shop = Arc::new(Shop::new(store, set_up.clone()));
    if set_up.background {
        relays::spawn(&shop.ledger, POLL);
        let worker =
            Worker::new(&shop.ledger).job(&shop.checkout).job(&shop.refund).job(&shop.payout);
        tokio::spawn(worker.with_poll(POLL).run(pending::<()>()));
        tokio::spawn(shop.ledger.clone().sweep_every(2 * POLL, pending::<()>()));
    }
    let runtime = Handle::current();
    let listener = move |message| {
        // Here, because tasks may start out of order.
        if let ToWorker::Full(full) = message {
            FULL.store(full, SeqCst);
        }
        runtime.spawn(handle(shop.clone(), message));
    };
    tokio::task::spawn_blocking(|| link::listen(listener)).await?
}

async fn handle<S: Caller>(shop: Arc<Shop<S>>, message: ToWorker) {
    match message {
        ToWorker::Attempt(attempt) => {
            let reply = orders::attempt(&shop, attempt).await.unwrap_or_else(failure);
            link::send(&FromWorker::Replies(attempt.number, vec![reply]));
        }
        ToWorker::Batch(attempts) => {
            let to_all = |error| vec![failure(error); attempts.len()];
            let replies = orders::batch(&shop, &attempts).await.unwrap_or_else(to_all);
            link::send(&FromWorker::Replies(attempts[0].number, replies));
        }
        ToWorker::Full(_) => shop.ledger.store().apply_limit().await,
        ToWorker::Answer(..) => {}
    }
}
