//! A support desk: the console on a shop with a double purchase, a held refund and a warehouse that
//! is down.

use std::time::Duration;

use idem::console::{Console, Operator, Role};
use idem::postgres::PostgresStore;
use idem::sqlite::SqliteStore;
use idem::store::HistoryStore;
use idem::testing::{self, Clock};
use idem::{
    DeliveryError, Job, JobError, Ledger, Lookup, Message, Relay, Schedule, Scope, Steps, Worker,
};
use idem_test_shop::{AnyShop, id_of};
use serde_json::{Value, json};

use crate::site::Site;

pub const MINUTE: Duration = Duration::from_secs(60);

/// Parts of a payload, a result, a step's result, a job's note and a delivery's error.
pub const CONTENTS: [&str; 6] =
    ["FILTER-5", "Mill Lane", "damaged in transit", "approval_77", "did not answer", "503 Service"];

pub trait Store: HistoryStore + Clock {}
impl<S: HistoryStore + Clock> Store for S {}

pub struct Desk<S> {
    pub ledger: Ledger<S>,
    pub site: Site,
    pub shop: AnyShop,
}

/// A console that takes the role from a cookie.
pub fn console<S: Store>(ledger: &Ledger<S>) -> Console {
    Console::new(ledger, |request| {
        let role = match request.headers.get("cookie").map(|cookie| cookie.as_bytes()) {
            Some(b"role=viewer") => Role::Viewer,
            Some(b"role=support") => Role::Support,
            Some(b"role=operator") => Role::Operator,
            _ => return request.extensions.get::<Operator>().cloned(),
        };
        Some(Operator::new("on call", role))
    })
}

impl Desk<SqliteStore> {
    pub async fn on_sqlite() -> Self {
        Self::open(AnyShop::on_sqlite().await).await
    }
}

impl Desk<PostgresStore> {
    pub async fn on_postgres() -> Self {
        Self::open(AnyShop::on_postgres().await).await
    }
}

/// The payload's `provider` says how the call ends.
async fn refund<S: Store>(mut steps: Steps<S>, payload: Value) -> Result<String, JobError> {
    steps.remote("approve", async |_| Ok("approval_77".to_owned())).await?;
    let pay = async |_| match payload["provider"].as_str() {
        Some("silent") => Err(JobError::hold("the provider did not answer within 30 s")),
        Some("down") => Err(JobError::not_sent("connection refused")),
        Some("declines") => Err(JobError::fail("the card is closed")),
        _ => Ok("re_1".to_owned()),
    };
    steps.remote("pay_back", pay).await
}

impl<S: Store> Desk<S> {
    async fn open((store, shop): (S, AnyShop)) -> Self {
        let ledger = Ledger::new(store).with_payload_kept("create_order");
        let desk = Self { site: Site::on_axum(console(&ledger), "/ledger").await, ledger, shop };
        desk.order("B2", "K3", 2).await;
        desk.pass(150 * MINUTE).await;
        desk.order("A7", "K1", 5).await;
        desk.pass(MINUTE / 10).await;
        desk.order("A7", "K2", 5).await;
        desk.deliver(false).await;
        desk.pass(MINUTE).await;
        for (account, key, provider) in
            [("A7", "R1", "silent"), ("B2", "R2", "down"), ("B2", "R3", "declines")]
        {
            let payload =
                json!({ "cents": 4250, "reason": "damaged in transit", "provider": provider });
            desk.ledger
                .run_job(&Self::job(), &id_of(account, "refund", key), &payload)
                .await
                .unwrap_err();
        }
        desk.pass(25 * MINUTE).await;
        desk
    }

    pub fn job() -> Job<S, Value, String> {
        Job::new("refund", refund).with_attempts(1)
    }

    pub async fn pass(&self, time: Duration) {
        testing::advance(&self.ledger, time).await.unwrap();
    }

    /// Places an order with two follow-ups in one line: to the warehouse, and then a mail.
    pub async fn order(&self, account: &str, key: &str, quantity: u32) {
        let (id, payload) = (
            id_of(account, "create_order", key),
            json!({ "sku": "FILTER-5", "quantity": quantity }),
        );
        let order = self.ledger.execute(&id, &payload, async |tx| {
            let reference = format!("order/{}", key.replace('K', "104"));
            tx.set_reference(&reference)?;
            for topic in ["warehouse", "mail"] {
                tx.enqueue_with(topic, &quantity, Schedule::now().in_line(&reference))?;
            }
            anyhow::Ok(
                json!({ "order": reference, "cents": 850 * quantity, "ship_to": "12 Mill Lane" }),
            )
        });
        order.await.unwrap();
    }

    /// Says how many were delivered. While the warehouse is down, B2's die and the rest keep failing.
    pub async fn deliver(&self, is_up: bool) -> usize {
        let warehouse = move |message: Message<u32>| async move {
            match message.request.account() {
                _ if is_up => Ok(()),
                "B2" => Err(DeliveryError::permanent("422: unknown depot")),
                _ => Err(DeliveryError::from("503 Service Unavailable").retry_after(74 * MINUTE)),
            }
        };
        let relay = Relay::new(&self.ledger).topic("warehouse", warehouse);
        testing::deliver_due(&relay.topic("mail", async |_: Message<u32>| Ok(())))
            .await
            .unwrap()
            .done
    }

    pub async fn work(&self) {
        _ = testing::run_due_jobs(&Worker::new(&self.ledger).job(&Self::job())).await.unwrap();
    }

    pub async fn lookup(&self, account: &str, operation: &str, key: &str) -> Lookup {
        self.ledger.lookup(&id_of(account, operation, key)).await.unwrap()
    }

    /// The message ids of an order's two follow-ups.
    pub async fn messages(&self, account: &str, key: &str) -> [String; 2] {
        let found = self.lookup(account, "create_order", key).await.follow_ups;
        [0, 1].map(|place| found[place].id.clone())
    }

    /// Each recorded action and its count, oldest first.
    /// All must have the name and reason of the tests' forms.
    pub async fn record(&self) -> Vec<String> {
        let actions = self.ledger.actions(None, None, 100).await.unwrap();
        assert!(
            actions.iter().all(|it| it.by == "on call" && it.why == "ticket 12"),
            "{actions:?}"
        );
        actions.iter().rev().map(|it| format!("{} {}", it.action, it.count.unwrap())).collect()
    }

    /// All that is stored.
    pub async fn snapshot(&self) -> Value {
        let mut found = Vec::new();
        for account in ["A7", "B2"] {
            for request in
                self.ledger.list(&Scope::account(account), None, None, 100).await.unwrap()
            {
                found.push(self.ledger.lookup(&request.id).await.unwrap());
            }
        }
        json!([found, self.ledger.actions(None, None, 100).await.unwrap()])
    }
}
