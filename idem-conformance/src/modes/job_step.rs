//! A job whose one local step is the handler.

use std::time::Duration;

use futures_util::future::BoxFuture;
use idem_core::store::JobStore;
use idem_core::{Error, Job, Steps};

use super::owned::handle;
use super::process::Process;
use super::script::{DECLINED, Order};
use crate::Fixture;
use crate::expect::Answer;

pub(super) fn send<F: Fixture<Store: JobStore>>(
    process: &Process<F>,
    order: Order,
) -> BoxFuture<'_, Answer> {
    let (inner, acts) = (process.clone(), order.acts.clone());
    let job = Job::new(order.id.operation(), move |mut steps: Steps<F::Store>, _: u32| {
        let (process, acts) = (inner.clone(), acts.clone());
        async move { steps.local("order", async |tx| Ok(handle(&process, tx, &acts).await?)).await }
    });
    // With no pause, a retry resumes a job that was interrupted.
    let job = job.with_backoff(Duration::ZERO);
    Box::pin(async move {
        match process.ledger.run_job(&job, &order.id, &order.quantity).await {
            Err(Error::JobInterrupted { source, .. }) if source.to_string() == DECLINED => {
                Err(source)
            }
            answer => Ok(answer?),
        }
    })
}
