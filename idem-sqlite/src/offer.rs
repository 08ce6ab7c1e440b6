//! Blocking work whose result has the write lock. A future that nobody polls must not keep that
//! lock.

use std::sync::{Arc, Mutex, PoisonError, mpsc};

use idem_core::Error;
use tokio::sync::oneshot;

use crate::error::permanent;
use crate::queue::OFFER_LASTS;

/// Runs `work` off the async threads. If the future is not polled soon afterwards, the result is
/// dropped there, and the future later gives `None`.
pub(crate) async fn offered<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<Option<T>, Error> {
    let take = |slot: &Mutex<Option<T>>| slot.lock().unwrap_or_else(PoisonError::into_inner).take();
    let (offer, offered) = oneshot::channel();
    let (_interested, interest) = mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || match work() {
        Ok(value) => {
            let slot = Arc::new(Mutex::new(Some(value)));
            let _ = offer.send(Ok(slot.clone()));
            let _ = interest.recv_timeout(OFFER_LASTS);
            drop(take(&slot));
        }
        Err(error) => drop(offer.send(Err(error))),
    });
    Ok(take(&*offered.await.map_err(permanent)??))
}
