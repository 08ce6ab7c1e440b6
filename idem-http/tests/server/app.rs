//! An application whose next handler does what the test says, apart from any framework.

use std::sync::{Arc, Mutex};

use idem_core::{Error, Job, JobError, Ledger, Scope, Steps};
use idem_http::{Answer, AsSent, Idempotency, Problem, Reply, Request, StatusCode};
use idem_test_shop::id;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::backend::Backend;

/// The limit on a body at `/gifts`, `/forms`, `/files` and `/notes`.
pub const SMALL: usize = 1000;
const INSERT: &str = "INSERT INTO orders (sku) VALUES ('SECRET')";

/// What the next handler does after it has inserted its order.
pub enum Script {
    Run(&'static str),
    RunAndIgnoreErrors(&'static str),
    Wait { entered: oneshot::Sender<()>, release: oneshot::Receiver<()> },
    Return(Result<Reply, Problem>),
}

/// A body whose type gained `note` in a deploy.
#[derive(Clone, Serialize, Deserialize)]
pub struct Gift {
    pub sku: String,
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<f64>,
}

/// Stands for any payload, so that the ledger is compiled for one type.
struct Payload<'a>(&'a (dyn Fn() -> Box<RawValue> + Sync));

impl Serialize for Payload<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0().serialize(serializer)
    }
}

pub struct App<S> {
    pub ledger: Ledger<S>,
    pub job: Job<S, Request<Value>, Reply>,
    pub gift_job: Job<S, Request<Gift>, Reply>,
    pub script: Mutex<Option<Script>>,
    /// What an application would log of its statements' errors.
    pub log: Mutex<Vec<String>>,
}

/// Tells the client why its body was refused.
pub fn explain(problem: Problem) -> Problem {
    let (code, cause) = (problem.code(), problem.cause().unwrap().to_owned());
    let problem = problem.with_member("why", cause).with_member("code", "another");
    let shown = format!("{problem} {problem:?} {:?}", std::error::Error::source(&problem));
    problem.with_member("seen", code).with_member("shown", shown)
}

impl<S: Backend> App<S> {
    pub fn new(ledger: Ledger<S>) -> Self {
        let job = Job::new("create_order", job);
        let gift_job = Job::new("create_order", gift_job);
        Self { ledger, job, gift_job, script: Mutex::default(), log: Mutex::default() }
    }

    /// `order` is what the handler read from the body.
    pub async fn create(
        &self,
        key: Idempotency,
        payload: &(impl Serialize + Sync),
        order: Value,
    ) -> Result<Answer, Problem> {
        self.run(key, &Payload(&|| to_raw_value(payload).unwrap()), order).await
    }

    async fn run(
        &self,
        key: Idempotency,
        payload: &Payload<'_>,
        order: Value,
    ) -> Result<Answer, Problem> {
        key.execute(&self.ledger, Scope::account("A7"), "create_order", payload, async |tx| {
            S::inside(tx, INSERT).await?;
            tx.set_reference("order/1")?;
            let script = self.script.lock().unwrap().take();
            let log = |error: &Error| self.log.lock().unwrap().push(format!("{error} {error:?}"));
            match script {
                Some(Script::Run(sql)) => S::inside(tx, sql).await.inspect_err(log)?,
                Some(Script::RunAndIgnoreErrors(sql)) => _ = S::inside(tx, sql).await,
                Some(Script::Wait { entered, release }) => _ = (entered.send(()), release.await),
                Some(Script::Return(result)) => return result,
                None => {}
            }
            // No two runs give the same reply.
            let number = idem_core::new_key();
            let reply =
                Reply::created(&json!({ "number": number, "key": key.key(), "order": order }))?;
            Ok(reply.with_location(format!("/orders/{number}")))
        })
        .await
    }

    /// Writes, and only then finds out whether the payer has the funds.
    pub async fn transfer(
        &self,
        key: Idempotency,
        cents: u32,
        payload: &(impl Serialize + Sync),
    ) -> Result<Answer, Problem> {
        key.execute(&self.ledger, Scope::account("A7"), "create_order", payload, async |tx| {
            tx.decline_if(Reply::is_refusal, async |tx| {
                S::inside(tx, INSERT).await?;
                tx.enqueue("payee", &cents)?;
                tx.set_reference("transfer/1")?;
                let status =
                    if cents > 100 { StatusCode::PAYMENT_REQUIRED } else { StatusCode::CREATED };
                Ok(Reply::new(status, &idem_core::new_key())?)
            })
            .await
        })
        .await
    }

    pub async fn accept(&self, key: Idempotency, order: Value) -> Answer {
        key.accept(&self.ledger, Scope::account("A7"), &self.job, order, "/requests").await
    }

    pub async fn accept_gift<X>(&self, key: Idempotency, gift: &AsSent<X>) -> Answer
    where
        X: std::ops::Deref<Target = Gift>,
    {
        let scope = Scope::account("A7");
        key.accept_as_sent(&self.ledger, scope, &self.gift_job, gift, "/requests").await
    }

    /// Its call waits if the script says so.
    pub async fn charge<X>(&self, key: Idempotency, card: &AsSent<X>) -> Answer
    where
        X: std::ops::Deref<Target = Value>,
    {
        let script = Arc::new(Mutex::new(self.script.lock().unwrap().take()));
        let job = Job::new("create_order", move |steps, card| charge(steps, card, script.clone()));
        key.run_job(&self.ledger, Scope::account("A7"), &job, card, "/requests").await
    }

    pub async fn look_up(&self, key: &str) -> Answer {
        Answer::lookup(self.ledger.lookup(&id(key)).await)
    }
}

async fn gift_job<S: Backend>(_: Steps<S>, request: Request<Gift>) -> Result<Reply, JobError> {
    Ok(Reply::created(&request.body)?)
}

async fn job<S: Backend>(mut steps: Steps<S>, request: Request<Value>) -> Result<Reply, JobError> {
    match request.body["end"].as_str() {
        Some("hold") => return Err(JobError::hold("SECRET")),
        Some("fail") => return Err(JobError::fail("SECRET")),
        _ => steps.local("insert", async |tx| Ok(S::inside(tx, INSERT).await?)).await?,
    }
    Ok(Reply::new(StatusCode::CREATED, &request.body)?.with_location("/orders/1"))
}

async fn charge<S: Backend>(
    mut steps: Steps<S>,
    card: Request<Value>,
    script: Arc<Mutex<Option<Script>>>,
) -> Result<Reply, JobError> {
    let script = script.lock().unwrap().take();
    let status = steps.remote("charge", async |_| {
        match script {
            Some(Script::Wait { entered, release }) => _ = (entered.send(()), release.await),
            Some(_) => return Err(JobError::not_yet(std::time::Duration::ZERO)),
            None => {}
        }
        Ok(if card.body["sku"] == "declined" { 402 } else { 201 })
    });
    let status = StatusCode::from_u16(status.await?)?;
    steps.local("insert", async |tx| Ok(S::inside(tx, INSERT).await?)).await?;
    Ok(Reply::new(status, &idem_core::new_key())?)
}
