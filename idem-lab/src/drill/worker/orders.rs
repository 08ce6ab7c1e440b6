//! Orders and batches, written as an application would write them.

use anyhow::{Result, ensure};
use idem_core::{Begin, Error, Tx};

use super::joined::Caller;
use super::link::call;
use super::operator::operate;
use super::replies::{Placed, answer, failure, id};
use super::rows::Row;
use super::shop::{Shop, add_to};
use super::stores::Store;
use crate::drill::flaws::Flaw;
use crate::drill::messages::{Attempt, Call, Kind, Mode, Order, Point, Reply, Twist, now};

const LARGE: usize = 64 * 1024;

pub async fn attempt<S: Caller>(shop: &Shop<S>, attempt: Attempt) -> Result<Reply> {
    let Attempt { number, order, twist } = attempt;
    let (id, began, Shop { ledger, flaw, .. }) = (id(order)?, now(), shop);
    if let Twist::Operator(act) = twist {
        return operate(
            &ledger.acting_as("the drill", "to see").with_action_id(number.to_string()),
            &id,
            act,
            *flaw,
        )
        .await;
    }
    let payload = match flaw {
        Some(Flaw::IgnoresPayloads) => None,
        Some(Flaw::RefusesRetries) => Some(Order { request: number, ..order }),
        _ => Some(order),
    };
    let job = if order.kind == Kind::StrandedJob { &shop.payout } else { &shop.checkout };
    let outcome = match order.kind.mode() {
        Mode::Step if twist == Twist::Accept => {
            return Ok(ledger.accept_job(job, &id, &order).await.map(|_| Reply::Accepted)?);
        }
        Mode::Step => return Ok(answer(ledger.run_job(job, &id, &order).await?)),
        Mode::Joined => return Ok(S::join(shop, &id, attempt).await),
        Mode::Begin => match ledger.begin(&id, &payload).await? {
            Begin::Replay(outcome) => outcome,
            Begin::First(mut tx) => {
                let placed = place(shop, &mut tx, attempt, began).await?;
                tx.commit(&placed).await?
            }
        },
        // An order that first came in a batch can be retried by itself.
        Mode::Execute | Mode::Batch => {
            ledger.execute(&id, &payload, async |tx| place(shop, tx, attempt, began).await).await?
        }
    };
    if twist == Twist::Report && !outcome.replayed {
        call(Call::Reached(order.request, Point::Committed)).await;
    }
    ensure!(outcome.replayed || *flaw != Some(Flaw::DeniesCommits), "rolled back");
    Ok(answer(outcome))
}

async fn place<S: Store>(
    shop: &Shop<S>,
    tx: &mut Tx<S>,
    attempt: Attempt,
    began: i64,
) -> Result<Placed> {
    let Attempt { number, order, twist } = attempt;
    let padding = |wanted| if twist == wanted { "x".repeat(LARGE) } else { String::new() };
    let row = Row { order, step: "placed", mark: number, note: &padding(Twist::LargeRow) };
    if twist == Twist::Careless {
        for sql in row.escape() {
            let _ = S::run(tx, &sql).await;
        }
        return Ok(Placed::by(&row));
    }
    S::run(tx, &Row::insert(&[row])).await?;
    let placed = add_to!(tx, shop, row, began);
    if twist == Twist::Report {
        call(Call::Reached(order.request, Point::Handler)).await;
    }
    ensure!(twist != Twist::Refuse, "out of stock");
    Ok(Placed { padding: padding(Twist::LargeResult), ..placed })
}

pub async fn batch<S: Store>(shop: &Shop<S>, attempts: &[Attempt]) -> Result<Vec<Reply>> {
    let (first, began) = (attempts[0], now());
    let requests = attempts.iter().map(|attempt| Ok((id(attempt.order)?, attempt.order)));
    let requests = requests.collect::<Result<Vec<_>, Error>>()?;
    let placing = shop.ledger.execute_batch(&requests, async move |tx, fresh| {
        let note = format!("{} of {}", fresh.len(), first.number);
        let (mut rows, mut results) = (Vec::new(), Vec::new());
        for request in fresh {
            let mark = first.number + request.index as i64;
            let row = Row { order: *request.payload, step: "placed", mark, note: &note };
            results.push(add_to!(request, shop, row, began));
            rows.push(row);
        }
        if first.twist == Twist::Careless {
            for sql in rows[0].escape() {
                let _ = S::run_in_batch(tx, &sql).await;
            }
            return Ok(results);
        }
        S::run_in_batch(tx, &Row::insert(&rows)).await?;
        if first.twist == Twist::Report {
            call(Call::Reached(first.order.request, Point::Handler)).await;
        }
        ensure!(first.twist != Twist::Refuse, "out of stock");
        Ok(results)
    });
    let reply =
        |outcome: Result<_, Error>| outcome.map_or_else(|error| failure(error.into()), answer);
    Ok(placing.await?.into_iter().map(reply).collect())
}
