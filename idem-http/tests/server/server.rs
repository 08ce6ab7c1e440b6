//! The application on a socket, under the framework that the test runs in.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use idem_core::Ledger;
use idem_test_shop::AnyShop;
use tokio::sync::oneshot;

use crate::app::App;
pub use crate::app::Script;
use crate::backend::Backend;
use crate::client::{Pending, Response};

/// For a statement that breaks a unique key, and for a commit that breaks a deferred one.
const PRODUCTS: &str = "
    CREATE TABLE products (sku text PRIMARY KEY);
    CREATE TABLE offers (sku text REFERENCES products DEFERRABLE INITIALLY DEFERRED)";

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
    pub shop: AnyShop,
    address: SocketAddr,
    _running: oneshot::Sender<()>,
}

impl<S: Backend> Server<S> {
    pub async fn start() -> Self {
        Self::with(|ledger| ledger).await
    }

    pub async fn with(settings: impl FnOnce(Ledger<S>) -> Ledger<S>) -> Self {
        let (store, shop) = S::shop().await;
        Self::on(settings(Ledger::new(store).with_wait(crate::client::PATIENCE)), shop).await
    }

    pub async fn on(ledger: Ledger<S>, shop: AnyShop) -> Self {
        shop.sql(PRODUCTS).await;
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
        Self { app, shop, address, _running: running }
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
    pub async fn pause_in_handler(&self, request: &str) -> (Pending, oneshot::Sender<()>) {
        let ((entered, inside), (releaser, release)) = (oneshot::channel(), oneshot::channel());
        self.script(Script::Wait { entered, release });
        let pending = self.begin(request).await;
        tokio::time::timeout(crate::client::PATIENCE, inside).await.unwrap().unwrap();
        (pending, releaser)
    }

    pub async fn rows(&self) -> (i64, i64) {
        self.shop.rows().await
    }
}
