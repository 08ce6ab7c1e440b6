//! A savepoint undoes its own writes, and the request goes on.

use futures_util::future::{Either, select};
use idem_core::Tx;
use idem_core::store::Savepoints;

use super::prelude::*;

cases!(optional savepoints for Fixture<Store: IdempotencyStore<Transaction: Savepoints>> {
    an_error_undoes_only_its_own_savepoint,
    an_outer_error_undoes_the_savepoints_inside_it,
    a_finished_savepoint_rolls_back_with_its_request,
    a_savepoint_recovers_from_a_database_error needs FailedStatement,
    a_savepoint_dropped_half_way_never_commits,
    a_reference_is_undone_with_its_savepoint,
    a_refusal_replays_and_leaves_none_of_its_writes,
    what_is_not_declined_commits_or_fails_as_usual,
});

trait Saving: Fixture<Store: IdempotencyStore<Transaction: Savepoints>> {}
impl<F: Fixture<Store: IdempotencyStore<Transaction: Savepoints>>> Saving for F {}

/// Writes an order in a savepoint, runs `inside`, and fails.
#[track_caller]
fn undone<F: Saving>(
    shop: &Shop<F>,
    tx: &mut Tx<F::Store>,
    inside: impl AsyncFnOnce(&mut Tx<F::Store>),
) -> impl Future<Output = ()> {
    step(async move {
        let part = tx.savepoint(async |tx| -> Result {
            shop.write(tx).await?;
            inside(tx).await;
            Err("out of stock".into())
        });
        assert_eq!(part.await.unwrap_err().to_string(), "out of stock");
    })
}

async fn an_error_undoes_only_its_own_savepoint(shop: Shop<impl Saving>) {
    let id = key("K1");
    let order = shop.order_then(&id, async |tx, before| {
        let part = tx.savepoint(async |tx| {
            let kept = shop.write(tx).await;
            undone(&shop, tx, async |_| {}).await;
            kept
        });
        Ok([before, part.await?, shop.write(tx).await?])
    });
    let numbers = order.await.first();
    shop.rows().await.are(&numbers, 1);
}

async fn an_outer_error_undoes_the_savepoints_inside_it<F: Saving>(shop: Shop<F>) {
    let id = key("K1");
    let order = shop.order_then(&id, async |tx, number| {
        let inside = async |tx: &mut Tx<F::Store>| {
            tx.savepoint(async |tx| shop.write(tx).await).await.unwrap();
            undone(&shop, tx, async |_| {}).await;
        };
        undone(&shop, tx, inside).await;
        Ok(number)
    });
    let number = order.await.first();
    shop.rows().await.are(&[number], 1);
}

async fn a_finished_savepoint_rolls_back_with_its_request(shop: Shop<impl Saving>) {
    let mut open = shop.hold(&key("K1")).await;
    open.attempt.savepoint(async |tx| shop.write(tx).await).await.unwrap();
    drop(open);
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_savepoint_recovers_from_a_database_error(shop: Shop<impl Saving>) {
    let id = key("K1");
    let order = shop.order_then(&id, async |tx, before| {
        undone(&shop, tx, async |tx| shop.inject(tx, Fault::FailStatement).await).await;
        Ok([before, shop.write(tx).await?])
    });
    let numbers = order.await.first();
    shop.rows().await.are(&numbers, 1);
}

async fn a_savepoint_dropped_half_way_never_commits(shop: Shop<impl Saving>) {
    let mut open = shop.hold(&key("K1")).await;
    let (written, half_way) = tokio::sync::oneshot::channel();
    let part = open.attempt.savepoint(async |tx| {
        written.send(shop.write(tx).await?).unwrap();
        std::future::pending::<Result>().await
    });
    assert!(matches!(select(Box::pin(part), half_way).await, Either::Right((Ok(_), _))));

    open.commit().await.is("commit_rejected");
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_reference_is_undone_with_its_savepoint(shop: Shop<impl Saving>) {
    let id = key("K1");
    let order = shop.order_then(&id, async |tx, number| {
        tx.savepoint(async |tx| tx.set_reference("kept")).await?;
        undone(&shop, tx, async |tx| tx.set_reference("undone").unwrap()).await;
        Ok(number)
    });
    let number = order.await.first();
    assert_eq!(shop.lookup(&id).await.reference.as_deref(), Some("kept"));
    shop.rows().await.are(&[number], 1);
}

async fn a_refusal_replays_and_leaves_none_of_its_writes(shop: Shop<impl Saving>) {
    let (id, mut before) = (key("K1"), 0);
    let order = shop.order_then(&id, async |tx, number| {
        before = number;
        let part = tx.decline_if(Option::is_none, async |tx| -> Result<Option<i64>> {
            shop.write(tx).await?;
            tx.set_reference("undone")?;
            Ok(None)
        });
        part.await
    });
    assert_eq!(order.await.first(), None);
    let retry = shop.order_then(&id, async |_, number| Ok(Some(number))).await.unwrap();
    assert_eq!((retry.value, retry.replayed), (None, true));
    assert_ne!(shop.lookup(&id).await.reference.as_deref(), Some("undone"));
    shop.rows().await.are(&[before], 1);
}

async fn what_is_not_declined_commits_or_fails_as_usual(shop: Shop<impl Saving>) {
    let id = key("K1");
    let order = shop.order_then(&id, async |tx, before| {
        let failed = tx.decline_if(
            |_| false,
            async |tx| -> Result {
                shop.write(tx).await?;
                Err("out of stock".into())
            },
        );
        assert_eq!(failed.await.unwrap_err().to_string(), "out of stock");
        Ok([before, tx.decline_if(|_| false, async |tx| shop.write(tx).await).await?])
    });
    let numbers = order.await.first();
    shop.rows().await.are(&numbers, 1);
}
