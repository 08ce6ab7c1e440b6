//! What ends the shared transaction, and so takes the whole group with it.

use futures_util::future::join3;

use super::*;

const OR_ROLLBACK: &str = "INSERT OR ROLLBACK INTO orders (key) VALUES ('C')";

#[tokio::test]
async fn or_rollback_loses_the_group_and_then_runs_alone() {
    let mut scene = Scene::new().await;
    assert_lost(scene.in_a_group(async |scene| scene.sending(OR_ROLLBACK).await).await);
    scene.assert_group_lost();
    assert_eq!(code(&place(&scene.shop.ledger, "G4").await), "first");
    scene.assert_runs_alone_for_a_while().await;
}

#[tokio::test]
async fn a_swallowed_rollback_commits_no_later_write() {
    let mut scene = Scene::new().await;
    for next in ["SELECT 1", "BEGIN", "SAVEPOINT mine"] {
        let careless = async |tx: &mut Tx<SqliteStore>| {
            tx.execute_batch(OR_ROLLBACK).unwrap_err();
            tx.execute_batch(next)?;
            drop(insert(tx, "late"));
            Ok(())
        };
        assert_lost(scene.in_a_group(async |scene| scene.culprit(careless).await).await);
        scene.assert_group_lost();
    }
}

#[tokio::test]
async fn a_refusal_and_a_found_record_fall_with_the_neighbour_that_they_rest_on() {
    let mut scene = Scene::new().await;
    let answers = scene.in_a_group(async |scene| {
        let id = id("R");
        let taken = scene.shop.ledger.execute(&id, &5, async |tx| insert(tx, "G4"));
        join3(taken, place(&scene.twin, "G4"), scene.sending(OR_ROLLBACK)).await
    });
    let (refusal, duplicate, culprit) = answers.await;
    assert_lost(refusal);
    assert!(duplicate.unwrap_err().downcast_ref().is_some_and(Error::is_retryable));
    assert_lost(culprit);
    scene.assert_group_lost();
}

#[tokio::test]
async fn an_interrupt_loses_the_group_and_then_runs_alone() {
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)
        INSERT INTO orders (key) SELECT i FROM n WHERE i < 0";
    let mut scene = Scene::new().await;
    let answer = scene.in_a_group(async |scene| {
        let hurried = scene.shop.ledger.clone().with_hold_limit(Duration::from_millis(300));
        scene.culprit_on(&hurried, async |tx| Ok(tx.execute_batch(endless)?)).await
    });
    let answer = answer.await;
    assert!(answer.unwrap_err().downcast_ref().is_some_and(Error::is_retryable));
    scene.assert_group_lost();
    scene.assert_runs_alone_for_a_while().await;
}

#[tokio::test]
async fn a_full_disk_loses_the_group_and_then_runs_alone() {
    let mut scene = Scene::new().await;
    let tx = scene.store().transaction().await.unwrap();
    tx.pragma_update(None, "max_page_count", 200).unwrap();
    tx.commit().await.unwrap();
    scene.shop.sql("CREATE TABLE scans (image)");
    let large = "INSERT INTO scans VALUES (zeroblob(2000000))";
    assert_lost(scene.in_a_group(async |scene| scene.sending(large).await).await);
    scene.assert_group_lost();
    scene.assert_runs_alone_for_a_while().await;
}

#[tokio::test]
async fn a_receipt_that_fails_loses_the_group_and_then_runs_alone() {
    let mut scene = Scene::new().await;
    scene.shop.sql(REFUSE_RECEIPT);
    assert_lost(scene.in_a_group(async |scene| scene.sending(DOOM_RECEIPT).await).await);
    scene.assert_group_lost();
    scene.assert_runs_alone_for_a_while().await;
}
