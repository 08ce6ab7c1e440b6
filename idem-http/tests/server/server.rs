//! An application whose next handler does what the test says.

use std::any::Any;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::extract::{Query, State};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use http::StatusCode;
use idem_core::{Error, Job, JobError, Ledger, RequestId, Scope, Steps};
use idem_http::{Answer, Idempotency, Problem, Reply, Request};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::backend::Backend;
use crate::client::{Pending, Response};

const INSERT: &str = "INSERT INTO orders VALUES ('SECRET')";

/// What the next handler does after it has inserted its order.
pub enum Script {
    Run(&'static str),
    RunAndIgnoreErrors(&'static str),
    Wait { entered: oneshot::Sender<()>, release: oneshot::Receiver<()> },
    Return(Result<Reply, Problem>),
}

pub struct App<S> {
    pub ledger: Ledger<S>,
    pub job: Job<S, Request<Value>, Reply>,
    script: Mutex<Option<Script>>,
    /// What an application would log of its statements' errors.
    pub log: Mutex<Vec<String>>,
}

pub struct Server<S> {
    pub app: Arc<App<S>>,
    address: SocketAddr,
    _database: Box<dyn Any + Send + Sync>,
}

pub fn id(key: &str) -> RequestId {
    RequestId::new(Scope::account("A7"), "create_order", key).unwrap()
}

impl<S: Backend> Server<S> {
    pub async fn start() -> Self {
        Self::with(|ledger| ledger).await
    }

    pub async fn with(settings: impl FnOnce(Ledger<S>) -> Ledger<S>) -> Self {
        let (store, database) = S::create().await;
        Self::on(settings(Ledger::new(store).with_wait(crate::client::PATIENCE)), database).await
    }

    pub async fn on(ledger: Ledger<S>, database: Box<dyn Any + Send + Sync>) -> Self {
        let job = Job::new("create_order", job);
        let app = Arc::new(App { ledger, job, script: Mutex::default(), log: Mutex::default() });
        let orders = Router::new().route("/orders", any(create)).route("/orders/{id}", any(create));
        let router = orders
            .clone()
            .nest("/eu", orders.clone())
            .nest("/us", orders)
            .route("/jobs", post(accept))
            .route("/requests", get(look_up))
            .with_state(app.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { app, address, _database: database }
    }

    pub fn script(&self, script: Script) {
        *self.app.script.lock().unwrap() = Some(script);
    }

    pub async fn begin(&self, request: &str) -> Pending {
        Pending::send(self.address, request).await
    }

    pub async fn send(&self, request: &str) -> Response {
        self.begin(request).await.response().await
    }

    /// Sends a request, and keeps it in its handler until the sender is used or dropped.
    pub async fn hold(&self, request: &str) -> (Pending, oneshot::Sender<()>) {
        let ((entered, inside), (releaser, release)) = (oneshot::channel(), oneshot::channel());
        self.script(Script::Wait { entered, release });
        let pending = self.begin(request).await;
        tokio::time::timeout(crate::client::PATIENCE, inside).await.unwrap().unwrap();
        (pending, releaser)
    }

    /// The numbers of orders and of the ledger's records.
    pub async fn rows(&self) -> (i64, i64) {
        let store = self.app.ledger.store();
        (store.count("orders").await, store.count("idem_requests").await)
    }
}

async fn create<S: Backend>(
    State(app): State<Arc<App<S>>>,
    key: Idempotency,
    Json(order): Json<Value>,
) -> Result<Answer, Problem> {
    key.execute(&app.ledger, Scope::account("A7"), "create_order", &order, async |tx| {
        S::inside(tx, INSERT).await?;
        tx.set_reference("order/1")?;
        let script = app.script.lock().unwrap().take();
        let log = |error: &Error| app.log.lock().unwrap().push(format!("{error} {error:?}"));
        match script {
            Some(Script::Run(sql)) => S::inside(tx, sql).await.inspect_err(log)?,
            Some(Script::RunAndIgnoreErrors(sql)) => _ = S::inside(tx, sql).await,
            Some(Script::Wait { entered, release }) => _ = (entered.send(()), release.await),
            Some(Script::Return(result)) => return result,
            None => {}
        }
        // No two runs give the same reply.
        let number = idem_core::new_key();
        let reply = Reply::created(&json!({ "number": number, "order": order }))?;
        Ok(reply.with_location(format!("/orders/{number}")))
    })
    .await
}

async fn accept<S: Backend>(
    State(app): State<Arc<App<S>>>,
    key: Idempotency,
    Json(order): Json<Value>,
) -> Answer {
    key.accept(&app.ledger, Scope::account("A7"), &app.job, order, "/requests").await
}

async fn job<S: Backend>(mut steps: Steps<S>, request: Request<Value>) -> Result<Reply, JobError> {
    match request.body["end"].as_str() {
        Some("hold") => return Err(JobError::hold("SECRET")),
        Some("fail") => return Err(JobError::fail("SECRET")),
        _ => steps.local("insert", async |tx| Ok(S::inside(tx, INSERT).await?)).await?,
    }
    Ok(Reply::new(StatusCode::CREATED, &request.body)?.with_location("/orders/1"))
}

async fn look_up<S: Backend>(
    State(app): State<Arc<App<S>>>,
    Query(query): Query<HashMap<String, String>>,
) -> Answer {
    Answer::lookup(app.ledger.lookup(&id(&query["key"])).await)
}
