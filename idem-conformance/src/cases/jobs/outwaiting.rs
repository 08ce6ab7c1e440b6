//! A provider answers while something else keeps the job from the database.

use idem_core::store::Deadlines;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::*;

/// The shortest time after which the ledger reports a lock as busy.
const TRY: Duration = Duration::from_secs(5);

/// Keeps every writer from the job, as a long handler does on a single writer.
pub(super) async fn lock_out<F: Jobs>(checkout: &Checkout<F>, id: &RequestId) -> impl Sized + use<F> {
    let rival = checkout.shop.another().await;
    let deadlines = Deadlines::new(patience(), patience(), LEASE);
    (rival.ledger.store().lock(id, deadlines).await.unwrap(), rival)
}

async fn impatient<F: Jobs>(shop: Shop<F>) -> Checkout<F> {
    Checkout::new(shop.with(|ledger| ledger.with_wait(TRY)), Provider::Neither).await
}

/// Runs the job until the provider has made its charge, and gives what lets it answer.
async fn charged<F: Jobs>(
    checkout: &Checkout<F>,
    job: Job<F::Store, u32, Sale>,
    id: &RequestId,
) -> (JoinHandle<Answer<Sale>>, oneshot::Sender<()>) {
    let (reached, answer) = checkout.gate(Point::AfterEffect);
    let mut owner = checkout.spawn(job, id);
    tokio::select! {
        _ = reached => (owner, answer),
        early = &mut owner => panic!("got {:?} before the charge", early.unwrap()),
    }
}

pub(super) async fn an_answer_outwaits_a_busy_database_and_a_queueing_taker(
    shop: Shop<impl Jobs>,
) {
    let (checkout, id) = (impatient(shop).await, key("K1"));
    let other = checkout.another().await;
    let (owner, answer) = charged(&checkout, checkout.job().with_lease(TRY), &id).await;
    let lock = lock_out(&checkout, &id).await;
    answer.send(()).unwrap();
    checkout.pass(LEASE).await;

    let freed = async {
        // Past the lease, and past the tries that every write gets.
        sleep(TRY * 3 + TRY / 2).await;
        drop(lock);
        owner.await.unwrap().first()
    };
    let mut sale = None;
    let near = checkout.worker().run(async { sale = Some(freed.await) });
    other.worker().run(near).await;
    checkout.assert_only(sale.unwrap()).await;
}

pub(super) async fn an_answer_that_comes_after_the_lease_lapsed_is_kept(shop: Shop<impl Jobs>) {
    let (checkout, id) = (impatient(shop).await, key("K1"));
    let (owner, answer) = charged(&checkout, checkout.job().with_lease(SHORT_LEASE), &id).await;
    let lock = lock_out(&checkout, &id).await;
    sleep(SHORT_LEASE).await;
    answer.send(()).expect("the call was dropped");
    sleep(MOMENT).await;
    drop(lock);
    checkout.assert_only(owner.await.unwrap().first()).await;
}

pub(super) async fn an_answer_is_stored_even_at_the_time_limit(shop: Shop<impl Jobs>) {
    let (checkout, id) = (impatient(shop).await, key("K1"));
    let (owner, answer) = charged(&checkout, checkout.job().with_time_limit(TRY), &id).await;
    let lock = lock_out(&checkout, &id).await;
    answer.send(()).unwrap();
    sleep(TRY + MOMENT).await;
    drop(lock);
    drop(owner.await.unwrap().one_of(&[INTERRUPTED, "first"]));

    assert_eq!(checkout.status(&id).await.key_in_doubt, None, "the answer was dropped");
    let sale = checkout.run(&id).await.one_of(&["first", "replay"]).unwrap().value;
    checkout.assert_only(sale).await;
}

pub(super) async fn an_answer_does_not_wait_for_ever(shop: Shop<impl Jobs>) {
    let checkout = impatient(shop.with(|ledger| ledger.with_hold_limit(TRY))).await;
    let (job, id) = (checkout.job().with_lease(SHORT_LEASE), key("K1"));
    let (owner, answer) = charged(&checkout, job, &id).await;
    let lock = lock_out(&checkout, &id).await;
    answer.send(()).unwrap();
    owner.await.unwrap().is(INTERRUPTED);

    drop(lock);
    checkout.pass(LEASE).await;
    checkout.run(&id).await.is(HELD);
    checkout.shop.rows().await.are(&[1], 1);
}
