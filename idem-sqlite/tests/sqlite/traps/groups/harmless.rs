//! What a member can do without harm to its neighbours.

use std::future::pending;

use futures_util::FutureExt;

use super::*;

#[tokio::test]
async fn a_found_record_waits_for_the_commit() {
    let mut scene = Scene::new().await;
    let answers = scene.in_a_group(async |scene| {
        let duplicate = place(&scene.twin, "G4").inspect(|_| assert!(scene.is_stored("G4")));
        join(duplicate, scene.witness()).await
    });
    assert_eq!(code(&answers.await.0), "replay");
    scene.assert_stored(&["C"]);
}

#[tokio::test]
async fn ending_the_transaction_is_denied() {
    let mut scene = Scene::new().await;
    let endings = ["COMMIT", "END", "ROLLBACK", "RELEASE idem_member", "ROLLBACK TO IDEM_MEMBER"];
    for sql in endings {
        for swallowed in [false, true] {
            let ending = async |tx: &mut Tx<SqliteStore>| {
                let error = tx.prepare_cached(sql).and_then(|mut end| end.execute([])).unwrap_err();
                if swallowed { insert(tx, "late") } else { Err(error.into()) }
            };
            let answer = scene.in_a_group(async |scene| scene.culprit(ending).await).await;
            assert_eq!(code(&answer), "transaction_ended", "{sql}");
            scene.assert_stored(&[]);
        }
    }
}

#[tokio::test]
async fn an_ending_that_was_cached_outside_a_group_is_denied_too() {
    let mut scene = Scene::new().await;
    for sql in ["COMMIT", "ROLLBACK"] {
        let tx = scene.store().transaction().await.unwrap();
        drop(tx.prepare_cached(sql).unwrap());
        drop(tx);
        let ending =
            async |tx: &mut Tx<SqliteStore>| Ok(tx.prepare_cached(sql)?.execute([]).map(drop)?);
        let answer = scene.in_a_group(async |scene| scene.culprit(ending).await).await;
        assert_eq!(code(&answer), "transaction_ended", "{sql}");
        scene.assert_stored(&[]);
    }
}

#[tokio::test]
async fn a_savepoint_left_open_is_out_of_the_next_members_reach() {
    let mut scene = Scene::new().await;
    let answers = scene.in_a_group(async |scene| {
        let (id, ledger) = (id("S"), &scene.shop.ledger);
        let careless = ledger.execute(&id, &5, async |tx| {
            tx.execute_batch("SAVEPOINT mine; SAVEPOINT idem_savepoint")?;
            insert(tx, "S")
        });
        let reaching = scene.culprit(async |tx| {
            tx.execute_batch("ROLLBACK TO mine").unwrap_err();
            tx.execute_batch("ROLLBACK TO idem_savepoint").unwrap_err();
            tx.savepoint(async |tx| insert(tx, "undone").and(Handled::Err("no".into())))
                .await
                .unwrap_err();
            Ok(tx.execute_batch("SAVEPOINT mine; DELETE FROM orders; ROLLBACK TO mine")?)
        });
        join(careless, reaching).await
    });
    let (careless, reaching) = answers.await;
    assert_eq!([code(&careless), code(&reaching)], ["first"; 2]);
    scene.assert_stored(&["C", "S"]);
}

/// As the first of a group, it would have its receipt undone by a neighbour's `ROLLBACK TO mine`.
#[tokio::test]
async fn no_handler_may_use_the_name_of_the_ledgers_savepoint() {
    let shop = new_shop().await;
    let shadowing = async |tx: &mut Tx<SqliteStore>| {
        Ok(tx.execute_batch("SAVEPOINT mine; SAVEPOINT idem_member")?)
    };
    assert_eq!(code(&shop.ledger.execute(&id("K1"), &5, shadowing).await), "transaction_ended");
    assert_empty_and_usable(&shop).await;
}

#[tokio::test]
async fn a_handler_that_awaits_delays_its_group_once() {
    let mut scene = Scene::new().await;
    let answer = scene.in_a_group(async |scene| {
        let awaiting = async |_: &mut _| {
            tokio::time::sleep(Duration::from_millis(20)).await;
            assert!(!scene.is_stored("G4"));
            Ok(())
        };
        scene.culprit(awaiting).await
    });
    assert_eq!(code(&answer.await), "first");
    scene.assert_stored(&["C"]);
    scene.assert_runs_alone_for_a_while().await;
}

#[tokio::test]
async fn a_slow_handler_delays_its_group_once() {
    let mut scene = Scene::new().await;
    let slow = async |_: &mut Tx<SqliteStore>| {
        std::thread::sleep(Duration::from_millis(250));
        Ok(())
    };
    assert_eq!(code(&scene.in_a_group(async |scene| scene.culprit(slow).await).await), "first");
    scene.assert_stored(&["C"]);
    scene.assert_runs_alone_for_a_while().await;
}

#[tokio::test]
async fn a_request_dropped_in_the_queue_stores_nothing() {
    let mut scene = Scene::new().await;
    let answers = scene.in_a_group(async |scene| {
        let queued = drop_when(place(&scene.shop.ledger, "D"), || true);
        join(queued, scene.witness()).await
    });
    assert!(answers.await.0.is_none());
    scene.assert_stored(&["C"]);
}

#[tokio::test]
async fn a_member_dropped_at_any_await_is_stored_whole_or_not_at_all() {
    let mut scene = Scene::new().await;
    for (at, stored) in [("handler", &[][..]), ("refusal", &[]), ("commit", &["C"])] {
        let rest = async |_: &mut Tx<SqliteStore>| match at {
            "handler" => pending().await,
            "refusal" => Err("refused".into()),
            _ => Ok(()),
        };
        scene
            .in_a_group(async |scene| drop_when(scene.culprit(rest), || scene.shared()).await)
            .await;
        scene.assert_stored(stored);
    }
}
