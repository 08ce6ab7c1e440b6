//! Retention and erasure take ended jobs, and leave unfinished ones.

use idem_core::{Forget, Job, JobError, store::OutboxStore};

use super::jobs::checkout::{Checkout, HELD, Point, Provider};
use super::prelude::*;

cases!(optional job_retention for Fixture<Store: RecordStore + JobStore> {
    unfinished_jobs_outlast_retention_erasure_and_forget needs Clock,
    ended_jobs_are_erased_swept_and_forgotten needs Clock,
    a_wake_that_no_worker_takes_keeps_no_tombstone needs Clock,
});

async fn unfinished_jobs_outlast_retention_erasure_and_forget(shop: Shop<impl Jobs + Records>) {
    let (shop, [running, held]) = (shop.keeping(DAY), [0, 1].map(|n| dated_key(day(n))));
    let (checkout, ledger) = (Checkout::new(shop.clone(), Provider::Keys).await, &shop.ledger);
    checkout.crash(&running, Point::BeforeCharge).await;
    checkout.held(&held, Point::AfterEffect).await;
    checkout.pass(DAY * 10).await;

    assert_eq!((ledger.stamp().await.unwrap(), ledger.sweep().await.unwrap()), (0, 0));
    assert_eq!(ledger.erase(&held).await.unwrap().unfinished_jobs, 1);
    let erased = ledger.erase_scope(&Scope::account("A7")).await.unwrap();
    assert_eq!((erased.requests, erased.unfinished_jobs), (0, 2));
    ledger.forget(Forget::older_than(DAY).allow_reuse()).await.unwrap();
    shop.rows().await.are(&[1, 2], 2);

    checkout.run(&held).await.is(HELD);
    let sale = checkout.run(&running).await.first();
    assert_eq!(checkout.run(&running).await.replay(), sale, "its window ran from its start");
    assert_eq!(shop.lookup(&running).await.expires_at, Some(day(11)));
    shop.rows().await.are(&[1, 2, 3], 2);
}

async fn ended_jobs_are_erased_swept_and_forgotten(shop: Shop<impl Jobs + Records>) {
    let (shop, ids) = (shop.keeping(DAY), [0, 1, 2, 3].map(|n| dated_key(day(n))));
    let (checkout, ledger) = (Checkout::new(shop.clone(), Provider::Keys).await, &shop.ledger);
    checkout.pass(DAY * 3).await;
    for [completed, failed] in ids.as_chunks().0 {
        checkout.run(completed).await.first();
        checkout.fail_at(Point::InConfirm, JobError::fail("sold out"));
        checkout.run(failed).await.is("job_failed");
    }
    for id in &ids[..2] {
        assert_eq!(ledger.erase(id).await.unwrap().requests, 1);
    }
    checkout.pass(DAY * 10).await;
    assert_eq!(ledger.sweep().await.unwrap(), 2);
    for id in &ids {
        shop.assert_tombstone(id).await;
        assert!(shop.read(id).await.extras.job.is_none(), "a tombstone has a journal");
        checkout.run(id).await.is("expired");
    }
    assert_eq!(ledger.forget(Forget::older_than(DAY)).await.unwrap().refused, 4);
    checkout.run(&ids[0]).await.is("expired");
    checkout.accept(&ids[1]).await.is("expired");
    shop.rows().await.are(&[1, 2, 3, 5, 6, 7], 0);
}

async fn a_wake_that_no_worker_takes_keeps_no_tombstone(shop: Shop<impl Jobs + Records>) {
    let (shop, id) = (shop.starting(&Job::new("refund", async |_, it| Ok(it))), dated_key(day(0)));
    shop.set_clock(day(0)).await;
    shop.order_with(&id, [WakeJob(key("K1"))]).await.first();

    let erased = shop.ledger.erase_scope(id.scope()).await.unwrap();
    assert_eq!((erased.requests, erased.unsettled_follow_ups), (1, 0));
    shop.set_clock(day(10)).await;
    assert_eq!(shop.ledger.forget(Forget::older_than(DAY)).await.unwrap().refused, 1);
    shop.rows().await.are(&[], 0);
    assert!(shop.ledger.store().unsettled("", 1, patience()).await.unwrap().is_empty());
}
