//! Runs one case on its own runtime, within a time limit.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::modes::Mode;
use crate::shop::Shop;
use crate::step::message;
use crate::{Fixture, Result};

const LIMIT: Duration = Duration::from_secs(120);

pub(crate) fn case<F: Fixture, Made: Future<Output = Result<F>>>(
    mode: Mode<F>,
    fixture: impl FnOnce() -> Made + Send + 'static,
    case: impl AsyncFnOnce(Shop<F>) + Send + 'static,
) {
    within(LIMIT, || {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(4).enable_all().build().expect("a runtime");
        runtime.block_on(async {
            let fixture = fixture().await.unwrap_or_else(|error| panic!("no fixture: {error}"));
            case(Shop::new(fixture, mode).await).await;
        });
    });
}

/// Runs `work` on a thread of its own. A timer inside the runtime would not fire for a store that blocks its thread.
fn within(limit: Duration, work: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let name = thread::current().name().unwrap_or("case").to_owned();
    let worker = thread::Builder::new().name(name).spawn(move || {
        let _running = running;
        work();
    });
    let worker = worker.expect("a thread");
    let timed_out = ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
    assert!(!timed_out, "the case did not finish in {limit:?}; a call to the store never returned");
    // The first panic was printed before `step` added the case's lines to it, so print it again.
    worker.join().unwrap_or_else(|panic| panic!("{}", message(&*panic)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "did not finish")]
    fn a_case_that_blocks_its_thread_fails() {
        let (_release, blocked) = mpsc::channel::<()>();
        within(Duration::from_millis(10), move || blocked.recv().unwrap_or_default());
    }
}
