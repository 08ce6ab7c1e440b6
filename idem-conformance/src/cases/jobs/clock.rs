//! Jobs that were stored before the clock stepped back.

use super::*;

pub(super) async fn a_job_accepted_while_the_clock_was_ahead_runs_at_the_next_poll(
    shop: Shop<impl Jobs>,
) {
    let checkout = Checkout::new(shop, Provider::Keys).await;
    checkout.shop.set_clock(day(1)).await;
    checkout.accept(&key("K1")).await.first();
    checkout.shop.set_clock(day(0)).await;

    let due = checkout.shop.ledger.store().due_jobs("create_order", 0, 9, patience()).await;
    assert_eq!(due.unwrap(), [key("K1")], "work from before the clock stepped back is not due");
    assert_eq!(checkout.work_off(checkout.worker(), &key("K1")).await.state, State::Completed);
    checkout.assert_only(checkout.run(&key("K1")).await.replay()).await;
}

pub(super) async fn a_lease_taken_while_the_clock_was_ahead_starts_again(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Keys).await, key("K1"));
    checkout.shop.set_clock(day(1)).await;
    checkout.crash(&id, Point::AfterEffect).await;
    checkout.shop.set_clock(day(0)).await;

    checkout.run(&id).await.is("in_progress");
    assert_eq!(checkout.status(&id).await.due_at, Some(day(0) + LEASE));
    // Nor may the step back lengthen the time for which the provider is trusted to know the key.
    checkout.pass(WINDOW).await;
    checkout.run(&id).await.is(HELD);
    assert_eq!(checkout.sent(), (1, 1));
}
