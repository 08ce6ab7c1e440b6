//! Unsettled follow-ups beside retention, erasure and jobs.

use idem_core::store::{Change, OutboxStore};
use idem_core::{Forget, Job, Steps};

use super::prelude::*;
use super::warehouse::*;

cases!(optional unsettled for Fixture<Store: OutboxStore + RecordStore + JobStore> {
    an_erasure_leaves_unsettled_follow_ups_and_says_so,
    follow_ups_outlive_a_sweep_of_their_request needs Clock,
    forget_keeps_a_request_until_its_follow_ups_are_settled needs Clock,
    a_later_steps_follow_ups_wait_for_the_earlier_ones,
    a_later_steps_follow_up_is_due_if_the_earlier_ones_are_settled,
    a_steps_scheduled_follow_ups_are_not_in_its_jobs_line,
});

trait Whole: Fixture<Store: OutboxStore + RecordStore + JobStore> {}
impl<F: Fixture<Store: OutboxStore + RecordStore + JobStore>> Whole for F {}

async fn an_erasure_leaves_unsettled_follow_ups_and_says_so(shop: Shop<impl Whole>) {
    shop.enqueue("K1", &["pick"; 3]).await;
    shop.enqueue("K2", &["ship"]).await;
    for (body, state) in [("K1/0", Delivered), ("K1/1", Dead)] {
        let [leased] = shop.lease("pick", [body]).await;
        assert!(shop.settle(&leased, state).await);
    }
    let erased = shop.ledger.erase(&key("K1")).await.unwrap();
    assert_eq!((erased.requests, erased.unsettled_follow_ups), (1, 2));
    let erased = shop.ledger.erase_scope(&Scope::account("A7")).await.unwrap();
    assert_eq!((erased.requests, erased.unsettled_follow_ups), (1, 3));
    shop.assert_tombstone(&key("K1")).await;

    assert!(shop.ledger.skip_follow_up(&shop.follow_ups("K1").await[1].id).await.unwrap());
    let [last] = shop.lease("pick", ["K1/2"]).await;
    assert!(shop.settle(&last, Delivered).await);
    assert_eq!(shop.ledger.erase(&key("K1")).await.unwrap().unsettled_follow_ups, 0);
}

async fn follow_ups_outlive_a_sweep_of_their_request(shop: Shop<impl Whole>) {
    shop.set_clock(day(0)).await;
    let stored = shop.keeping(DAY).enqueue("K1", &["pick"]).await;
    shop.set_clock(day(2)).await;
    assert_eq!(shop.ledger.sweep().await.unwrap(), 1);
    shop.assert_tombstone(&key("K1")).await;
    assert_eq!(shop.follow_ups("K1").await, stored);
    shop.lease("pick", ["K1/0"]).await;
}

async fn forget_keeps_a_request_until_its_follow_ups_are_settled(shop: Shop<impl Whole>) {
    shop.set_clock(day(0)).await;
    let old = shop.keeping(DAY).enqueue("K1", &["pick"]).await.remove(0).id;
    shop.set_clock(day(9)).await;
    let forget = async || {
        let forgotten = shop.ledger.forget(Forget::older_than(DAY).allow_reuse()).await.unwrap();
        (forgotten.reusable, forgotten.kept)
    };
    assert_eq!(forget().await, (0, 1));
    let delete = Change::Delete { created_by: day(9) };
    let deleted = shop.ledger.store().change(delete, &[key("K1")], patience()).await.unwrap();
    assert_eq!(deleted, 0, "an unsettled follow-up was deleted");

    let [leased] = shop.lease("pick", ["K1/0"]).await;
    assert!(shop.settle(&leased, Delivered).await);
    assert_eq!(forget().await, (1, 0));
    // A key that is used again gets new follow-up ids, or its receiver would drop them as repeats.
    let new = shop.enqueue("K1", &["pick"]).await;
    assert!(new.len() == 1 && new[0].id != old, "the old follow-up is still there");
    shop.rows().await.are(&[1, 2], 1);
}

/// Runs a job of two steps that each enqueue their name, and settles the first between them or not.
#[track_caller]
fn run_steps<F: Whole>(shop: &Shop<F>, settling: bool) -> impl Future<Output = ()> {
    step(async move {
        let inner = shop.clone();
        let job = Job::new("create_order", move |mut steps: Steps<F::Store>, (): ()| {
            let shop = inner.clone();
            async move {
                steps.local("first", async |tx| Ok(tx.enqueue("pick", "first")?)).await?;
                if settling {
                    let [first] = shop.lease("pick", ["first"]).await;
                    assert!(shop.settle(&first, Delivered).await);
                }
                steps.local("second", async |tx| Ok(tx.enqueue("pick", "second")?)).await
            }
        });
        shop.ledger.run_job(&job, &key("K1"), &()).await.unwrap();
    })
}

async fn a_later_steps_follow_ups_wait_for_the_earlier_ones(shop: Shop<impl Whole>) {
    run_steps(&shop, false).await;
    for body in ["first", "second"] {
        let [leased] = shop.lease("pick", [body]).await;
        assert!(shop.settle(&leased, Delivered).await);
    }
    assert_eq!(shop.deliveries("K1").await, [Delivered; 2]);
}

async fn a_later_steps_follow_up_is_due_if_the_earlier_ones_are_settled(shop: Shop<impl Whole>) {
    run_steps(&shop, true).await;
    shop.lease("pick", ["second"]).await;
    assert_eq!(shop.deliveries("K1").await, [Delivered, Pending]);
}

async fn a_steps_scheduled_follow_ups_are_not_in_its_jobs_line<F: Whole>(shop: Shop<F>) {
    let inner = shop.clone();
    let job = Job::new("create_order", move |mut steps: Steps<F::Store>, (): ()| {
        let shop = inner.clone();
        async move {
            for name in ["1", "2", "3"] {
                let step = steps.local(name, async move |tx| {
                    tx.enqueue("pick", name)?;
                    tx.enqueue_with("ship", name, line("L"))?;
                    Ok(tx.enqueue_with("mail", name, Schedule::after(DAY))?)
                });
                step.await?;
                if name == "1" {
                    shop.deliver_in_turn(&["1"]).await;
                }
            }
            Ok(())
        }
    });
    shop.ledger.run_job(&job, &key("K1"), &()).await.unwrap();
    shop.deliver_in_turn(&["2", "3"]).await;
    shop.lease("ship", ["1"]).await;
    shop.lease("mail", []).await;
}
