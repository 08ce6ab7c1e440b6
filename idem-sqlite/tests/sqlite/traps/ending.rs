use super::*;

async fn failure_of(shop: &Shop, sql: &str) -> AnyError {
    let handler = async |tx: &mut idem_core::Tx<SqliteStore>| {
        Ok(tx.execute_batch(&format!("{INSERT_ORDER}; {sql}"))?)
    };
    shop.ledger.execute(&id("K1"), &5, handler).await.unwrap_err()
}

#[tokio::test]
async fn no_way_of_ending_the_transaction_lets_a_later_write_through() {
    for ending in [
        "COMMIT",
        "ROLLBACK",
        "ROLLBACK; BEGIN",
        "ROLLBACK; SAVEPOINT s",
        "INSERT OR ROLLBACK INTO orders (id) VALUES (1)",
    ] {
        let shop = new_shop().await;
        let attempt = begin_order(&shop.ledger, "K1").await;
        let _ = attempt.execute_batch(ending);
        let _ = attempt.execute_batch(INSERT_ORDER);
        assert!(matches!(attempt.commit(&()).await, Err(Error::TransactionEnded)), "{ending}");
        assert_empty_and_usable(&shop).await;
    }
}

#[tokio::test]
async fn a_vetoed_commit_is_not_reported_as_a_constraint() {
    let shop = new_shop().await;
    assert!(matches!(
        failure_of(&shop, "COMMIT").await.downcast_ref(),
        Some(Error::TransactionEnded)
    ));
    assert_empty_and_usable(&shop).await;
}

#[tokio::test]
async fn a_full_database_stores_nothing_even_if_the_handler_goes_on() {
    let shop = new_shop().await;
    let capped =
        SqliteStore::open_with(&shop.path, |c| c.pragma_update(None, "max_page_count", 100));
    let capped = Ledger::new(capped.await.unwrap());

    let attempt = begin_order(&capped, "K1").await;
    let full =
        attempt.execute_batch("INSERT INTO orders (note) VALUES (zeroblob(1000000))").unwrap_err();
    assert_eq!(full.sqlite_error_code(), Some(rusqlite::ErrorCode::DiskFull));
    let _ = attempt.execute_batch(INSERT_ORDER);
    assert!(matches!(attempt.commit(&()).await, Err(Error::TransactionEnded)));

    let large_receipt = capped.execute(&id("K1"), &5, async |_| Ok("x".repeat(1_000_000))).await;
    assert!(matches!(large_receipt, Err(Error::CommitRejected { retryable: true, .. })));
    assert_empty_and_usable(&shop).await;
}

#[tokio::test]
async fn pragmas_changed_outside_the_transaction_do_not_last() {
    let shop = new_shop().await;
    failure_of(&shop, "ROLLBACK; PRAGMA foreign_keys = OFF; PRAGMA synchronous = OFF").await;
    let attempt = begin_order(&shop.ledger, "K1").await;
    assert_eq!(
        (number(&attempt, "PRAGMA foreign_keys"), number(&attempt, "PRAGMA synchronous")),
        (1, 2)
    );
}

#[tokio::test]
async fn a_deferred_foreign_key_failure_releases_the_write_lock() {
    let shop = new_shop().await;
    let error = failure_of(&shop, "UPDATE orders SET parent = 99").await;
    assert!(
        matches!(error.downcast_ref(), Some(Error::CommitRejected { retryable: false, .. })),
        "{error}"
    );
    shop.raw.busy_timeout(Duration::ZERO).unwrap();
    shop.sql("BEGIN IMMEDIATE; ROLLBACK");
    assert_empty_and_usable(&shop).await;
}

#[tokio::test]
async fn an_endless_statement_is_interrupted_at_the_hold_limit() {
    let shop = new_shop().await;
    let endless =
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n";
    let hurried = shop.ledger.clone().with_hold_limit(Duration::from_millis(100));
    // On a busy machine the limit can pass before the statement starts.
    let mut interrupted = false;
    for _ in 0..100 {
        let run = async |tx: &mut idem_core::Tx<SqliteStore>| {
            tx.execute_batch(INSERT_ORDER)?;
            let error = tx.execute_batch(endless).unwrap_err();
            interrupted =
                error.sqlite_error_code() == Some(rusqlite::ErrorCode::OperationInterrupted);
            Err::<(), AnyError>(error.into())
        };
        let error = hurried.execute(&id("K1"), &5, run).await.unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(Error::HeldTooLong { .. })), "{error}");
        if interrupted {
            break;
        }
    }
    assert!(interrupted);
    assert_empty_and_usable(&shop).await;
}

const UNCHECKED: &str = "PRAGMA ignore_check_constraints = ON";

#[tokio::test]
async fn a_pragma_goes_with_its_handler_however_that_ends() {
    for ending in ["error", "early answer", "dropped attempt", "dropped transaction"] {
        let shop = new_shop().await;
        shop.sql("CREATE TABLE stock (count CHECK (count >= 0))");
        let run = async |key, sql| {
            let handler = async |tx: &mut idem_core::Tx<SqliteStore>| Ok(tx.execute_batch(sql)?);
            let answer: Result<_, AnyError> = shop.ledger.execute(&id(key), &5, handler).await;
            answer
        };
        match ending {
            "error" => drop(failure_of(&shop, &format!("{UNCHECKED}; SELECT missing")).await),
            "early answer" => drop(run("K1", UNCHECKED).await.unwrap()),
            "dropped attempt" => {
                begin_order(&shop.ledger, "K1").await.execute_batch(UNCHECKED).unwrap()
            }
            _ => shop.ledger.store().transaction().await.unwrap().execute_batch(UNCHECKED).unwrap(),
        }
        let answer = run("K2", "INSERT INTO stock VALUES (-1)").await;
        assert!(answer.is_err_and(|error| error.to_string().contains("CHECK")), "{ending}");
        assert_eq!(shop.count("stock"), 0);
    }
}

#[tokio::test]
async fn a_committed_transactions_pragma_stays_and_one_that_sets_nothing_costs_no_connection() {
    let shop = new_shop().await;
    let transaction = shop.ledger.store().transaction().await.unwrap();
    transaction.execute_batch("PRAGMA cache_size = 77").unwrap();
    transaction.commit().await.unwrap();
    let harmless = "PRAGMA Defer_Foreign_Keys = ON; PRAGMA table_info(orders); PRAGMA cache_size";
    failure_of(&shop, &format!("{harmless}; SELECT missing")).await;
    assert_eq!(number(&*begin_order(&shop.ledger, "K1").await, "PRAGMA cache_size"), 77);
}
