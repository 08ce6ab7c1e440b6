//! A job whose one local step is the handler.

use std::time::Duration;

use futures_util::future::BoxFuture;
use idem_core::{Error, Job, Steps};

use super::owned::handle;
use super::script::{DECLINED, Order};
use crate::expect::Answer;
use crate::history::Jobs;
use crate::shop::Shop;

pub(super) fn send<F: Jobs>(shop: &Shop<F>, order: Order) -> BoxFuture<'_, Answer> {
    let (inner, acts) = (shop.clone(), order.acts.clone());
    let job = Job::new(order.id.operation(), move |mut steps: Steps<F::Store>, _: u32| {
        let (shop, acts) = (inner.clone(), acts.clone());
        async move { steps.local("order", async |tx| Ok(handle(&shop, tx, &acts).await?)).await }
    });
    // With no pause, a retry resumes a job that was interrupted.
    let job = job.with_backoff(Duration::ZERO);
    Box::pin(async move {
        match shop.ledger.run_job(&job, &order.id, &order.quantity).await {
            Err(Error::JobInterrupted { source, .. }) if source.to_string() == DECLINED => {
                Err(source)
            }
            answer => Ok(answer?),
        }
    })
}
