//! Faults that a savepoint cannot contain: deferred keys, and `ROLLBACK` in the schema.

use super::*;

const DEFERRED: &str = "CREATE TABLE risk (parent REFERENCES orders DEFERRABLE INITIALLY DEFERRED)";
const ORPHAN: &str = "INSERT INTO orders (key, parent) VALUES ('orphan', 'missing')";

#[tokio::test]
async fn nothing_is_shared_once_another_connection_makes_the_schema_risky() {
    let scene = Scene::new().await;
    let trigger = "CREATE TABLE risk (n);
        CREATE TRIGGER refuse BEFORE INSERT ON risk BEGIN SELECT raise(rollback, 'no'); END";
    for risk in [DEFERRED, "CREATE TABLE risk (n UNIQUE ON CONFLICT ROLLBACK)", trigger] {
        assert!(scene.shares_within(TRIES).await);
        scene.shop.sql(risk);
        assert!(!scene.shares_within(5).await, "{risk}");
        scene.shop.sql("DROP TABLE risk");
    }
}

#[tokio::test]
async fn nothing_is_shared_once_a_member_makes_the_schema_risky() {
    let temporary = "CREATE TEMP TABLE risk (n UNIQUE ON CONFLICT ROLLBACK)";
    for risk in [DEFERRED, temporary, "ATTACH ':memory:' AS other"] {
        let mut scene = Scene::new().await;
        assert_eq!(code(&scene.in_a_group(async |scene| scene.sending(risk).await).await), "first");
        scene.assert_stored(&["C"]);
        scene.forget_judgements();
        assert!(!scene.shares_within(5).await, "{risk}");
    }
}

#[tokio::test]
async fn a_member_that_violates_a_deferred_key_fails_alone() {
    let mut scene = Scene::new().await;
    let pragma = "PRAGMA defer_foreign_keys = ON";
    // The second time, the pragma may come from the cache.
    for statements in
        [[pragma, ORPHAN], [pragma, ORPHAN], [DEFERRED, "INSERT INTO risk VALUES (0)"]]
    {
        let violating = async |tx: &mut Tx<SqliteStore>| {
            for sql in statements {
                tx.prepare_cached(sql)?.execute([])?;
            }
            Ok(())
        };
        let error =
            scene.in_a_group(async |scene| scene.culprit(violating).await).await.unwrap_err();
        let rejected = error.downcast_ref();
        assert!(
            matches!(rejected, Some(Error::CommitRejected { retryable: false, .. })),
            "{error:?}"
        );
        scene.assert_stored(&[]);
    }
}

#[tokio::test]
async fn a_members_pragma_does_not_reach_the_next_request() {
    let mut scene = Scene::new().await;
    for (rest, stored) in [("SELECT 1", &["C"][..]), ("SELECT missing", &[])] {
        let answers = scene.in_a_group(async |scene| {
            let (id, sql) = (id("N"), format!("PRAGMA defer_foreign_keys = ON; {rest}"));
            let orphan = async |tx: &mut Tx<SqliteStore>| Ok(tx.execute_batch(ORPHAN)?);
            join(scene.sending(&sql), scene.shop.ledger.execute(&id, &5, orphan)).await
        });
        assert_eq!(code(&answers.await.1), "handler");
        scene.assert_stored(stored);
    }
}

#[tokio::test]
async fn a_member_that_ran_a_pragma_keeps_its_savepoint_and_takes_the_pragma_with_it() {
    let mut scene = Scene::new().await;
    scene.shop.sql(REFUSE_RECEIPT);
    for sql in [&format!("{DOOM_RECEIPT}; PRAGMA user_version"), "PRAGMA query_only = ON"] {
        let answer = scene.in_a_group(async |scene| scene.sending(sql).await).await;
        assert_eq!(code(&answer), "commit_rejected", "{sql}");
        scene.assert_stored(&[]);
    }
}
