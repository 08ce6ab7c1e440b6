//! The application on a socket, under the framework that the test runs in.

use std::any::Any;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use idem_core::Ledger;
use tokio::sync::oneshot;

use crate::app::App;
pub use crate::app::{Script, id};
use crate::backend::Backend;
use crate::client::{Pending, Response};

#[derive(Clone, Copy)]
pub enum Framework {
    Actix,
    /// With its default, under which a client that hangs up does not end its handler.
    ActixToCompletion,
    Axum,
    AxumToCompletion,
}

tokio::task_local! {
    pub static FRAMEWORK: Framework;
}

pub struct Server<S> {
    pub app: Arc<App<S>>,
    address: SocketAddr,
    _running: oneshot::Sender<()>,
    _database: Box<dyn Any + Send + Sync>,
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
        let app = Arc::new(App::new(ledger));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (running, dropped) = oneshot::channel();
        match FRAMEWORK.get() {
            Framework::Actix => crate::on_actix::serve(app.clone(), listener, dropped, false),
            Framework::ActixToCompletion => {
                crate::on_actix::serve(app.clone(), listener, dropped, true)
            }
            Framework::Axum => crate::on_axum::serve(app.clone(), listener, false),
            Framework::AxumToCompletion => crate::on_axum::serve(app.clone(), listener, true),
        }
        Self { app, address, _running: running, _database: database }
    }

    pub fn script(&self, script: Script) {
        *self.app.script.lock().unwrap() = Some(script);
    }

    pub async fn begin(&self, request: &str) -> Pending {
        Pending::send(self.address, request.as_bytes()).await
    }

    pub async fn send_bytes(&self, request: &[u8]) -> Response {
        Pending::send(self.address, request).await.response().await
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
