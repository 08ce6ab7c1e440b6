use idem_core::store::OutboxStore;
use idem_core::{Message, Relay};

use super::*;

async fn enqueue(shop: &Shop, topics: &[&str]) {
    let attempt = begin_order(&shop.ledger, "K1").await;
    for topic in topics {
        attempt.enqueue(topic, "private").unwrap();
    }
    attempt.commit(&()).await.unwrap();
}

async fn deliver_one(shop: &Shop) {
    let (sender, mut delivered) = tokio::sync::mpsc::unbounded_channel();
    let pick = move |_: Message<String>| std::future::ready(sender.send(()).map_err(Into::into));
    Relay::new(&shop.ledger).topic("pick", pick).run(delivered.recv()).await;
}

#[tokio::test]
async fn a_settled_follow_up_has_no_body() {
    let shop = new_shop().await;
    enqueue(&shop, &["pick", "ship"]).await;
    let bodies = || number(&shop.raw, "SELECT count(body) FROM idem_follow_ups");
    deliver_one(&shop).await;
    assert_eq!(bodies(), 1);
    let next = shop.ledger.follow_ups(None, None, 1).await.unwrap().remove(0);
    assert!(shop.ledger.skip_follow_up(&next.id).await.unwrap());
    assert_eq!(bodies(), 0);
}

#[tokio::test]
async fn an_erased_requests_bodies_leave_the_files_whenever_they_are_settled() {
    for erase_first in [false, true] {
        let shop = new_shop().await;
        enqueue(&shop, &["pick"]).await;
        if erase_first {
            assert_eq!(shop.ledger.erase(&id("K1")).await.unwrap().unsettled_follow_ups, 1);
        }
        assert!(traces(&shop, "private") > 0);
        deliver_one(&shop).await;
        assert_eq!(shop.ledger.erase(&id("K1")).await.unwrap().unsettled_follow_ups, 0);
        assert_eq!(traces(&shop, "private"), 0, "erased first: {erase_first}");
    }
}

#[tokio::test]
async fn an_idle_relay_does_not_queue_behind_a_writer() {
    let shop = new_shop().await;
    enqueue(&shop, &["ship"]).await;
    let _writer = begin_order(&shop.ledger, "K2").await;
    let (store, now) = (shop.ledger.store(), tokio::time::Instant::now());
    assert!(store.lease("pick", 1, Duration::ZERO, now).await.unwrap().is_empty());
    assert_eq!(store.clean("pick", Duration::ZERO, 1, now).await.unwrap(), 0);
    assert!(matches!(store.lease("ship", 1, Duration::ZERO, now).await, Err(Error::StoreBusy)));
}

#[tokio::test]
async fn an_erased_requests_body_leaves_the_files_when_it_is_settled_in_a_shared_commit() {
    // It has no deferred key, so it shares commits.
    let shop = Shop::new().await;
    enqueue(&shop, &["pick"]).await;
    shop.ledger.erase(&id("K1")).await.unwrap();
    let message = shop.ledger.follow_ups(None, None, 1).await.unwrap().remove(0).id;
    let writer = shop.ledger.store().transaction().await.unwrap();
    // With this behind it in the queue, the settlement starts a group.
    let request = async { begin_order(&shop.ledger, "K2").await.commit(&()).await.unwrap() };
    let skip = shop.ledger.skip_follow_up(&message);
    let (skipped, ..) = tokio::join!(biased; skip, request, async { drop(writer) });
    assert!(skipped.unwrap());
    assert_eq!(traces(&shop, "private"), 0);
}

#[tokio::test]
async fn a_delivery_that_ends_while_the_database_is_busy_is_settled_afterwards() {
    let shop = new_shop().await;
    enqueue(&shop, &["pick"]).await;
    let (sender, mut writers) = tokio::sync::mpsc::unbounded_channel();
    let store = shop.ledger.store().clone();
    let relay = Relay::new(&shop.ledger).topic("pick", move |_: Message<String>| {
        let (store, sender) = (store.clone(), sender.clone());
        async move { Ok(sender.send(store.transaction().await?).map_err(|_| "nobody waits")?) }
    });
    let busy = async {
        let _writer = writers.recv().await;
        // Longer than the first try waits for its turn.
        tokio::time::sleep(Duration::from_millis(5500)).await;
    };
    relay.run(busy).await;
    let delivered = "SELECT attempts FROM idem_follow_ups WHERE state = 'delivered'";
    assert_eq!(number(&shop.raw, delivered), 1);
}
