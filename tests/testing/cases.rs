//! The five cases pass handlers that are right, and name the case that a wrong one breaks.

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use idem::http::{Answer, Idempotency, Problem, Reply};
use idem::postgres::PostgresStore;
use idem::sqlite::{SqliteStore, store_error};
use idem::testing::{FailedCase, five_cases};
use idem::{Ledger, RequestId, Scope, new_key};
use idem_test_shop::sqlite::INSERT_ORDER;
use idem_test_shop::{AnyShop, id};

use crate::stores::{HOUR, Store, order};

on_stores!(right_handlers_pass(shop));

async fn play<S: Store, T: PartialEq>(
    shop: &AnyShop,
    ledger: &Ledger<S>,
    send: impl AsyncFn(&RequestId, &str) -> Result<T>,
) -> Result<(), FailedCase> {
    let (scope, skus) = (Scope::account("A7"), ["FILTER", "PUMP"]);
    let count = async || anyhow::Ok(shop.count("orders").await);
    five_cases(ledger, scope, "create_order", skus, async |id, sku| send(id, sku).await, count)
        .await
}

async fn right_handlers_pass<S: Store>(ledger: Ledger<S>, shop: &AnyShop) -> Result<()> {
    let brief = ledger.clone().with_retention(HOUR);
    for ledger in [&ledger, &brief, &brief.clone().with_wait(Duration::ZERO)] {
        play(shop, ledger, async |id, sku| Ok(order(ledger, id, sku).await?.value)).await?;
    }
    play(shop, &brief, async |id, sku| Ok(S::joined(&brief, id, sku).await?.value)).await?;
    assert_eq!(shop.count("orders").await, 4 * 5);
    Ok(())
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    IgnoresTheKey,
    WritesBeforeTheLedger,
    AnswersAfresh,
    TakesANewKeyAfter(&'static str),
    WritesOutsideTx,
    JoinsAndWritesOutsideTx,
    LeavesOutThePayload,
    LeavesOutThePayloadAndHasNoPumps,
    ExpiresKeysItself,
    OrdersEachSkuOnce,
}

async fn flawed(
    shop: &AnyShop,
    ledger: &Ledger<PostgresStore>,
    flaw: Flaw,
    given: &RequestId,
    sku: &str,
) -> Result<String> {
    let (pool, fresh) = (ledger.store().pool(), id(&new_key()));
    let outside = || async { anyhow::Ok(pool.get().await?.execute(INSERT_ORDER, &[]).await?) };
    let id = if flaw == Flaw::IgnoresTheKey { &fresh } else { given };
    ensure!(flaw != Flaw::LeavesOutThePayloadAndHasNoPumps || sku != "PUMP", "out of stock");
    if flaw == Flaw::ExpiresKeysItself {
        ensure!(ledger.lookup(id).await?.state != idem::State::Expired, "too late");
    }
    let leaves_out =
        matches!(flaw, Flaw::LeavesOutThePayload | Flaw::LeavesOutThePayloadAndHasNoPumps);
    let sku = if leaves_out { "" } else { sku };
    if flaw == Flaw::WritesBeforeTheLedger {
        outside().await?;
    }
    if flaw == Flaw::JoinsAndWritesOutsideTx {
        let mut client = pool.get().await?;
        let (mut tx, writing) = (client.transaction().await?, outside());
        ledger.execute_in(&mut tx, id, sku, async |_| writing.await).await?;
        tx.commit().await?;
        return Ok(String::new());
    }
    let outcome = ledger.execute(id, sku, async |tx| match flaw {
        Flaw::WritesOutsideTx => outside().await.map(|_| 0),
        // The earlier cases order it four times.
        Flaw::OrdersEachSkuOnce if shop.count("orders").await >= 4 => Ok(0),
        _ => PostgresStore::insert(tx).await,
    });
    match (outcome.await, flaw) {
        (Ok(_), Flaw::AnswersAfresh) => Ok(new_key()),
        (Err(error), Flaw::TakesANewKeyAfter(code))
            if error.downcast_ref().map(idem::Error::code) == Some(code) =>
        {
            Ok(order(ledger, &fresh, sku).await?.value.to_string())
        }
        (outcome, _) => Ok(outcome?.value.to_string()),
    }
}

#[tokio::test]
async fn each_wrong_handler_fails_the_case_that_it_breaks() -> Result<()> {
    let (store, shop) = AnyShop::on_postgres().await;
    let ledger = Ledger::new(store).with_retention(HOUR);
    let (again, at_once) = ("The key again", "Two attempts at once");
    let (changed, late) = ("The key with a changed payload", "The key after its retention window");
    for (flaw, case, problem) in [
        (Flaw::IgnoresTheKey, again, "no result under"),
        (Flaw::WritesBeforeTheLedger, again, "by 3, not 2"),
        (Flaw::AnswersAfresh, again, "a different answer"),
        (Flaw::TakesANewKeyAfter("commit_unknown"), again, "lost reply changed the count by 2"),
        (Flaw::WritesOutsideTx, at_once, "through `tx`, changed the count by 2"),
        (Flaw::JoinsAndWritesOutsideTx, at_once, "through `tx`, changed the count by 2"),
        (Flaw::LeavesOutThePayload, changed, "not refused"),
        (Flaw::TakesANewKeyAfter("request_key_reused"), changed, "not refused"),
        (Flaw::OrdersEachSkuOnce, "A deliberate new key, same payload", "by 0, not 1"),
        (Flaw::TakesANewKeyAfter("expired"), late, "not refused"),
        (Flaw::LeavesOutThePayloadAndHasNoPumps, changed, "did not answer request_key_reused"),
        (Flaw::ExpiresKeysItself, late, "did not answer expired"),
    ] {
        shop.sql("DELETE FROM orders").await;
        let played =
            play(&shop, &ledger, async |id, sku| flawed(&shop, &ledger, flaw, id, sku).await).await;
        let message = played.err().map(|failed| failed.to_string()).unwrap_or_default();
        assert!(message.contains(case) && message.contains(problem), "{flaw:?}: {message}");
    }
    Ok(())
}

async fn create_order(
    State(ledger): State<Ledger<SqliteStore>>,
    key: Idempotency,
    Json(sku): Json<String>,
) -> Result<Answer, Problem> {
    key.execute(&ledger, Scope::account("A7"), "create_order", &sku, async |tx| {
        tx.execute(INSERT_ORDER, []).map_err(store_error)?;
        Ok(Reply::created(&tx.last_insert_rowid())?)
    })
    .await
}

#[tokio::test]
async fn an_http_handler_passes_over_a_socket() -> Result<()> {
    let (store, shop) = AnyShop::on_sqlite().await;
    let ledger = Ledger::new(store).with_retention(HOUR);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/orders", listener.local_addr()?);
    let app = Router::new().route("/orders", post(create_order)).with_state(ledger.clone());
    tokio::spawn(axum::serve(listener, app).into_future());
    let client = reqwest::Client::builder().no_proxy().build()?;

    play(&shop, &ledger, async |id, sku| {
        let request = client.post(&url).header("Idempotency-Key", id.key());
        let request = request.header("Content-Type", "application/json").body(format!("{sku:?}"));
        let response = request.send().await?;
        ensure!(response.status().is_success(), "{}", response.status());
        Ok((response.status(), response.text().await?))
    })
    .await?;
    assert_eq!(shop.count("orders").await, 5);
    Ok(())
}
