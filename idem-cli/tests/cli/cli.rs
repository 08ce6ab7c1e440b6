//! The binary on a shop, and the requests and follow-ups that the library puts there for it.

use std::process::Command;
use std::time::Duration;

use idem::postgres::PostgresStore;
use idem::sqlite::SqliteStore;
use idem::store::{Exchange, Instant, OutboxStore, Wanted};
use idem::{DeliveryError, Error, Ledger, Message, Relay, RequestId, Schedule, Scope};
use idem_test_shop::AnyShop;
use serde_json::value::RawValue;

use crate::run::{Run, idem};

pub struct Cli {
    /// What the binary is given as `--database`.
    pub database: String,
    pub shop: AnyShop,
    pub store: Store,
}

pub enum Store {
    Sqlite(SqliteStore),
    Postgres(PostgresStore),
}

/// A request of the operation `buy`, whose payload is kept.
#[derive(Clone, Copy)]
pub struct Order<'a> {
    pub account: &'a str,
    pub user: Option<&'a str>,
    pub key: &'a str,
    pub reference: &'a str,
    pub result: &'a str,
    pub window: Option<Duration>,
    /// It enqueues a follow-up to each.
    pub topics: &'a [&'a str],
    pub schedule: fn() -> Schedule,
    pub payload: u128,
}

impl<'a> Order<'a> {
    pub fn new(key: &'a str) -> Self {
        Self {
            account: "A7",
            user: None,
            key,
            reference: "order/1",
            result: "1",
            window: None,
            topics: &[],
            schedule: Schedule::now,
            payload: u128::MAX,
        }
    }

    pub fn expired(key: &'a str) -> Self {
        Self { window: Some(Duration::ZERO), ..Self::new(key) }
    }

    async fn place(self, store: impl OutboxStore) -> Result<(), Error> {
        let ledger = Ledger::new(store).with_retention(self.window).with_payload_kept("buy");
        let scope =
            self.user.map_or(Scope::account(self.account), |u| Scope::user(self.account, u));
        let id = RequestId::new(scope, "buy", self.key)?;
        let payload = [self.payload];
        let outcome = ledger.execute(&id, &payload, async |tx| {
            tx.set_reference(self.reference)?;
            for topic in self.topics {
                tx.enqueue_with(topic, "secret body", (self.schedule)())?;
            }
            Ok(RawValue::from_string(self.result.into()).unwrap())
        });
        outcome.await.map(drop)
    }
}

/// The error `busy` is worth another attempt, an hour later. Any other is permanent.
async fn deliver(store: impl OutboxStore, topic: &str, answer: Result<(), &'static str>) -> String {
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let relay = Relay::new(&Ledger::new(store)).topic(topic, move |message: Message<String>| {
        assert_eq!(message.body, "secret body");
        sender.send(message.id).unwrap();
        async move {
            answer.map_err(|error| match error {
                "busy" => DeliveryError::from(error).retry_after(Duration::from_secs(3600)),
                _ => DeliveryError::permanent(error),
            })
        }
    });
    let mut id = None;
    let first = tokio::time::timeout(Duration::from_secs(60), async { id = received.recv().await });
    relay.run(first).await;
    id.expect("nothing was delivered")
}

impl Cli {
    pub async fn on_sqlite() -> Self {
        let (store, shop) = AnyShop::on_sqlite().await;
        Self { database: shop.address(), shop, store: Store::Sqlite(store) }
    }

    pub async fn on_postgres() -> Self {
        let (store, shop) = AnyShop::on_postgres().await;
        Self { database: shop.address(), shop, store: Store::Postgres(store) }
    }

    /// The binary on this database, with arguments split at spaces.
    pub fn idem(&self, arguments: &str) -> Command {
        idem(["--database", &self.database].into_iter().chain(arguments.split(' ')))
    }

    pub async fn attempt(&self, order: Order<'_>) -> Result<(), Error> {
        match &self.store {
            Store::Sqlite(store) => order.place(store.clone()).await,
            Store::Postgres(store) => order.place(store.clone()).await,
        }
    }

    pub async fn place<'a>(&self, orders: impl IntoIterator<Item = Order<'a>>) {
        for order in orders {
            self.attempt(order).await.unwrap();
        }
    }

    /// Runs a relay until it has given `answer` to one of the topic's follow-ups, and gives its id.
    pub async fn deliver(&self, topic: &str, answer: Result<(), &'static str>) -> String {
        match &self.store {
            Store::Sqlite(store) => deliver(store.clone(), topic, answer).await,
            Store::Postgres(store) => deliver(store.clone(), topic, answer).await,
        }
    }

    /// Leases one of the topic's follow-ups for an hour, as a relay that is delivering it has.
    pub async fn lease(&self, topic: &str) {
        let mut exchange = Exchange::default();
        exchange.wanted = vec![Wanted::new(topic.into(), 1)];
        exchange.lease = Duration::from_secs(3600);
        let deadline = Instant::now() + Duration::from_secs(60);
        let exchanged = match &self.store {
            Store::Sqlite(store) => store.exchange(&exchange, deadline).await,
            Store::Postgres(store) => store.exchange(&exchange, deadline).await,
        };
        assert_eq!(exchanged.unwrap().leased.len(), 1);
    }

    /// Each recorded action and its count, newest first.
    pub fn actions(&self, options: &str) -> Vec<String> {
        let page = self.idem(format!("actions --json {options}").trim_end()).json();
        let actions = page["actions"].as_array().unwrap().iter();
        actions.map(|it| format!("{} {}", it["action"].as_str().unwrap(), it["count"])).collect()
    }

    /// Each row's key and stored state, with a `+` if it still has a result.
    pub async fn rows(&self) -> Vec<String> {
        let sql = "SELECT key || ' ' || state || CASE WHEN result IS NULL THEN '' ELSE '+' END
            FROM idem_requests ORDER BY key";
        self.shop.texts(sql).await
    }

    /// Each follow-up's key, topic and state, with a `+` if it still has a body.
    pub async fn follow_ups(&self) -> Vec<String> {
        let sql = "SELECT key || ' ' || topic || ' ' || state || CASE WHEN body IS NULL THEN '' ELSE '+' END
            FROM idem_follow_ups ORDER BY position";
        self.shop.texts(sql).await
    }
}
