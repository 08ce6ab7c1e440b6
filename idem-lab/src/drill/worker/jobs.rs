//! The shop's jobs.

use std::time::Duration;

use idem_core::{Error, JobError, Steps, Tx, new_key};

use super::link::call;
use super::replies::Placed;
use super::rows::Row;
use super::stores::Store;
use crate::drill::flaws::Flaw;
use crate::drill::messages::{
    Call, Charge, Errand, Kind, Mode, Order, Point, Refund, account, now,
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A step's row. Its mark is above every attempt's number, differs on each run of the step, and tells
/// when that run began.
fn row(order: Order, step: &'static str) -> Row<'static> {
    Row { order, step, mark: now() * 1000 + fastrand::i64(0..1000), note: "" }
}

async fn write<S: Store>(tx: &mut Tx<S>, row: Row<'_>) -> Result<Placed, Error> {
    S::run(tx, &Row::insert(&[row])).await?;
    for (topic, pick, schedule) in row.follow_ups(now(), None) {
        tx.enqueue_with(topic, &pick, schedule)?;
    }
    Ok(Placed::by(&row))
}

/// Reserves, charges and confirms.
pub async fn checkout<S: Store>(
    mut steps: Steps<S>,
    order: Order,
    flaw: Option<Flaw>,
) -> Result<Placed, JobError> {
    let Order { request, quantity, .. } = order;
    let reserving = steps.local("reserve", async move |tx| {
        let row = row(order, "reserved");
        if order.kind == Kind::Escaping(Mode::Step) && call(Call::IsCareless(request)).await {
            for sql in row.escape() {
                let _ = S::run(tx, &sql).await;
            }
            return Ok(());
        }
        Ok(write(tx, row).await.map(drop)?)
    });
    reserving.await?;

    let charging = steps.remote("charge", async move |sending| {
        let key = if flaw == Some(Flaw::ChangesKeys) { new_key() } else { sending.key };
        let replied =
            call(Call::Charge(Charge { request, key: key.clone(), amount: quantity, at: now() }));
        if replied.await { Ok(key) } else { Err("the provider's reply was lost".into()) }
    });
    let charge = match order.kind {
        Kind::ProbingJob => {
            let probe = async |key: String| Ok(call(Call::Probe(key.clone())).await.then_some(key));
            charging.probe(move |doubted| probe(doubted.key)).absent_after(Duration::ZERO).await?
        }
        Kind::HeldJob if flaw != Some(Flaw::SkipsOperators) => charging.await?,
        _ => charging.repeatable_for(DAY).await?,
    };

    let confirming = steps.local("confirm", async move |tx| {
        let placed = write(tx, Row { note: &charge, ..row(order, "confirmed") }).await?;
        call(Call::Reached(request, Point::Step)).await;
        Ok(placed)
    });
    confirming.await
}

/// An order starts this, with itself as the payload.
pub async fn refund<S: Store>(mut steps: Steps<S>, order: Order) -> Result<Placed, JobError> {
    let Order { request, errand, .. } = order;
    let order = Order { follow_ups: 0, ..order };
    steps
        .local("begin", async move |tx| Ok(write(tx, row(order, "begun")).await.map(drop)?))
        .await?;
    call(Call::Reached(request, Point::Begun)).await;
    if errand == Some(Errand::Start(Refund::Fails)) {
        return Err(JobError::fail("the card is closed"));
    }
    let finishing = steps.local("finish", async move |tx| {
        let news = format!(
            "SELECT 1 FROM news WHERE account = '{}' AND request = {request}",
            account(request)
        );
        if errand == Some(Errand::Start(Refund::Waits)) && !S::finds(tx, &news).await? {
            call(Call::Reached(request, Point::NoNews)).await;
            return Err(JobError::not_yet(DAY));
        }
        Ok(write(tx, row(order, "refunded")).await?)
    });
    let placed = finishing.await?;
    call(Call::Reached(request, Point::Refunded)).await;
    Ok(placed)
}

/// This fails for as long as the provider refuses its user.
pub async fn payout<S: Store>(mut steps: Steps<S>, order: Order) -> Result<Placed, JobError> {
    if !call(Call::IsUp(order.user)).await {
        return Err("the provider is down".into());
    }
    let order = Order { follow_ups: 0, ..order };
    steps.local("pay", async move |tx| Ok(write(tx, row(order, "placed")).await?)).await
}
