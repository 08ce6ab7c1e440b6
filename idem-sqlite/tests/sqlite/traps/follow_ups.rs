use idem_core::store::OutboxStore;
use idem_core::{Message, Relay};

use super::*;

/// How often a follow-up's body is in the file and its log.
fn traces(shop: &Shop) -> usize {
    // Another process reads them, since closing a file drops this one's locks on it.
    let files = [shop.path.clone(), shop.path.with_extension("db-wal")];
    let read = std::process::Command::new("cat").args(files).output().unwrap();
    assert!(read.status.success());
    String::from_utf8_lossy(&read.stdout).matches("private").count()
}

async fn enqueue(shop: &Shop, topics: &[&str]) {
    let attempt = hold(&shop.ledger, "K1").await;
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
    let shop = Shop::new().await;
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
        let shop = Shop::new().await;
        enqueue(&shop, &["pick"]).await;
        if erase_first {
            assert_eq!(shop.ledger.erase(&id("K1")).await.unwrap().unsettled_follow_ups, 1);
        }
        assert!(traces(&shop) > 0);
        deliver_one(&shop).await;
        assert_eq!(shop.ledger.erase(&id("K1")).await.unwrap().unsettled_follow_ups, 0);
        assert_eq!(traces(&shop), 0, "erased first: {erase_first}");
    }
}

#[tokio::test]
async fn an_idle_relay_does_not_queue_behind_a_writer() {
    let shop = Shop::new().await;
    enqueue(&shop, &["ship"]).await;
    let _writer = hold(&shop.ledger, "K2").await;
    let (store, now) = (shop.ledger.store(), tokio::time::Instant::now());
    assert!(store.lease("pick", 1, Duration::ZERO, now).await.unwrap().is_empty());
    assert_eq!(store.clean("pick", Duration::ZERO, 1, now).await.unwrap(), 0);
    assert!(matches!(store.lease("ship", 1, Duration::ZERO, now).await, Err(Error::StoreBusy)));
}
