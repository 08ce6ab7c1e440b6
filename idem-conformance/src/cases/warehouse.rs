//! What the cases on follow-ups add to the shop: orders that enqueue, and relays to receive them.

use idem_core::store::{Leased, OutboxStore, Settlement};
pub(super) use idem_core::{
    Delivery, Delivery::*, DeliveryError, FollowUp, Message, Relay, Schedule,
};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::prelude::*;
use crate::polling::PATIENCE;

pub(super) const LEASE: Duration = Duration::from_secs(600);

/// A fixture whose store is an [`OutboxStore`].
pub(crate) trait Outbox: Fixture<Store: OutboxStore> {}
impl<F: Fixture<Store: OutboxStore>> Outbox for F {}

impl<F: Outbox> Shop<F> {
    /// Places an order with a follow-up for each topic. Their bodies are `K1/0`, `K1/1` and so on.
    #[track_caller]
    pub(super) fn enqueue(
        &self,
        name: &str,
        topics: &[&str],
    ) -> impl Future<Output = Vec<FollowUp>> {
        step(async move {
            let id = key(name);
            let order = self.order_then(&id, async |tx, number| {
                for (position, topic) in topics.iter().enumerate() {
                    tx.enqueue(topic, &format!("{name}/{position}"))?;
                }
                Ok(number)
            });
            order.await.first();
            self.follow_ups(name).await
        })
    }

    #[track_caller]
    pub(super) fn follow_ups(&self, name: &str) -> impl Future<Output = Vec<FollowUp>> {
        step(async move { self.lookup(&key(name)).await.follow_ups })
    }

    #[track_caller]
    pub(super) fn deliveries(&self, name: &str) -> impl Future<Output = Vec<Delivery>> {
        step(async move {
            self.follow_ups(name).await.iter().map(|follow_up| follow_up.state).collect()
        })
    }

    /// Waits for a relay to bring the request's follow-ups to these states.
    #[track_caller]
    pub(super) fn until_deliveries(
        &self,
        name: &str,
        states: &[Delivery],
    ) -> impl Future<Output = ()> {
        until(async move || match self.deliveries(name).await {
            found if found == states => Ok(()),
            found => Err(format!("{name} has the wrong follow-ups: {found:?}, and not {states:?}")),
        })
    }

    #[track_caller]
    pub(super) fn lease_up_to(&self, topic: &str, limit: u32) -> impl Future<Output = Vec<Leased>> {
        step(async move {
            self.ledger.store().lease(topic, limit, LEASE, patience()).await.expect("a lease")
        })
    }

    /// Leases all that is due, and asserts that it has these bodies, in any order.
    #[track_caller]
    pub(super) fn lease<const N: usize>(
        &self,
        topic: &str,
        bodies: [&str; N],
    ) -> impl Future<Output = [Leased; N]> {
        step(async move {
            let mut leased = self.lease_up_to(topic, 100).await;
            leased.sort_by_key(body);
            assert_eq!(
                Vec::from_iter(leased.iter().map(body)),
                bodies,
                "the wrong ones were leased"
            );
            leased.try_into().expect("checked")
        })
    }

    /// Settles as a relay would, and says whether the store let it. A pending one is due in a day.
    #[track_caller]
    pub(super) fn settle(&self, leased: &Leased, state: Delivery) -> impl Future<Output = bool> {
        step(async move {
            let mut settlement = Settlement::of(leased, state);
            settlement.due_in = (state == Pending).then_some(DAY);
            settlement.error = (state != Delivered).then(|| "it's closed".into());
            self.ledger.store().settle(&[settlement], patience()).await.expect("a settlement") == 1
        })
    }

    /// Delivers these follow-ups of the topic `pick`, and asserts that each alone is due in its turn.
    #[track_caller]
    pub(super) fn deliver_in_turn(&self, bodies: &[&str]) -> impl Future<Output = ()> {
        step(async move {
            for body in bodies {
                let [leased] = self.lease("pick", [body]).await;
                assert!(self.settle(&leased, Delivered).await);
            }
            self.lease("pick", []).await;
        })
    }

    /// A relay that retries at once, and whose poll is too slow to help a case.
    pub(super) fn relay(&self) -> Relay<F::Store> {
        Relay::new(&self.ledger).with_poll(DAY).with_backoff(Duration::ZERO).with_time_limit(LEASE)
    }
}

/// Places an order with these follow-ups to `pick`, and sends it again if it is [`aborted`].
pub(super) async fn send(
    shop: &Shop<impl Outbox>,
    id: &RequestId,
    follow_ups: &[(&str, Schedule)],
) {
    for _ in 0..RETRIES {
        let order = shop.order_then(id, async |tx, number| {
            for (body, schedule) in follow_ups {
                tx.enqueue_with("pick", body, schedule.clone())?;
            }
            Ok(number)
        });
        let answer = order.await;
        if !aborted(&answer) {
            return answer.is("first");
        }
    }
    panic!("every attempt was aborted");
}

/// Gives the account so many follow-ups to `pick`, in no line. Their bodies are the account's name.
pub(super) async fn send_many(shop: &Shop<impl Outbox>, account: &str, count: usize) {
    let request = id([account, "", "create_order", &format!("many {}", shop.writes())]);
    send(shop, &request, &vec![(account, Schedule::unordered()); count]).await;
}

pub(super) fn line(name: &str) -> Schedule {
    Schedule::now().in_line(name)
}

pub(super) fn body(leased: &Leased) -> String {
    serde_json::from_slice(&leased.body).expect("the body has changed")
}

/// A running relay. Dropping this shuts it down.
pub(super) struct Running {
    stop: oneshot::Sender<()>,
    /// Closes once the relay has seen the shutdown.
    heard: oneshot::Receiver<()>,
    pub task: JoinHandle<()>,
}

impl Running {
    pub fn start(relay: Relay<impl OutboxStore>) -> Self {
        let ((stop, stopped), (hearing, heard)) = (oneshot::channel(), oneshot::channel());
        let shutdown = async {
            let _hearing = hearing;
            stopped.await
        };
        Self { stop, heard, task: tokio::spawn(relay.run(shutdown)) }
    }

    /// Asks for the shutdown, and gives the task to wait for.
    pub fn stop(self) -> JoinHandle<()> {
        drop(self.stop);
        self.task
    }

    /// Asks for the shutdown, and does `meanwhile` once the relay knows. Then waits for its end.
    pub async fn stop_during(self, meanwhile: impl FnOnce()) {
        drop(self.stop);
        self.heard.await.expect_err("nothing is sent");
        meanwhile();
        self.task.await.unwrap();
    }
}

/// A relay for the topics `pick` and `ship`, whose deliveries last until the case answers them.
pub(super) struct Warehouse {
    calls: mpsc::UnboundedReceiver<Call>,
    pub relay: Running,
}

pub(super) struct Call {
    pub message: Message<String>,
    pub answer: oneshot::Sender<std::result::Result<(), DeliveryError>>,
}

impl Warehouse {
    pub fn open(relay: Relay<impl OutboxStore>) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let deliver = move |message| {
            let (answer, answered) = oneshot::channel();
            drop(sender.send(Call { message, answer }));
            async { answered.await? }
        };
        let relay = relay.topic("pick", deliver.clone()).topic("ship", deliver);
        Self { calls, relay: Running::start(relay) }
    }

    #[track_caller]
    pub fn next(&mut self) -> impl Future<Output = Call> {
        step(async move {
            timeout(PATIENCE, self.calls.recv())
                .await
                .ok()
                .flatten()
                .expect("nothing was delivered")
        })
    }

    #[track_caller]
    pub fn expect(&mut self, body: &str, attempt: u32) -> impl Future<Output = Call> {
        step(async move {
            let call = self.next().await;
            assert_eq!(
                (&*call.message.body, call.message.attempt),
                (body, attempt),
                "wrong delivery"
            );
            call
        })
    }

    /// Asserts that the relay has nothing to deliver on these topics. It is given a new follow-up on
    /// each, and cannot lease that without leasing what was due before it.
    #[track_caller]
    pub fn assert_quiet(
        &mut self,
        shop: &Shop<impl Outbox>,
        topics: &[&str],
    ) -> impl Future<Output = ()> {
        step(async move {
            let probe = format!("probe {}", shop.writes());
            shop.enqueue(&probe, topics).await;
            for position in 0..topics.len() {
                self.expect(&format!("{probe}/{position}"), 1).await.accept();
            }
            shop.until_deliveries(&probe, &vec![Delivered; topics.len()]).await;
            if let Ok(call) = self.calls.try_recv() {
                panic!("{} was delivered out of turn", call.message.body);
            }
        })
    }
}

impl Call {
    pub fn accept(self) {
        self.answer.send(Ok(())).expect("the delivery was dropped");
    }

    pub fn refuse(self, error: DeliveryError) {
        self.answer.send(Err(error)).expect("the delivery was dropped");
    }
}

/// A lease may leave out what only operators read.
#[track_caller]
pub(super) fn assert_stored_as_leased<const N: usize>(stored: &[FollowUp], leased: [&Leased; N]) {
    let for_relays = |follow_up: &FollowUp| {
        let mut follow_up = follow_up.clone();
        (follow_up.sent, follow_up.leased) = Default::default();
        (follow_up.settled_at, follow_up.retried_by) = Default::default();
        follow_up
    };
    let stored = Vec::from_iter(stored.iter().map(for_relays));
    assert_eq!(stored, leased.map(|leased| for_relays(&leased.follow_up)));
}
