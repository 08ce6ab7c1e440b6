//! The database's own words reach an error only where they quote no value.

use anyhow::Result;
use idem::postgres::tokio_postgres;
use idem::sqlite::rusqlite::{self, functions::FunctionFlags};
use idem::sqlite::{SqlError, SqliteStore};
use idem::{Error, Ledger, postgres, sqlite};
use idem_test_shop::id;

use crate::driver::{Driver, body};
use crate::shop::{DriverShop, PAYLOAD, Stores, with_ledger};

on_drivers!(
    a_statements_error_names_its_cause_and_no_value,
    a_trigger_on_the_ledger_puts_no_value_in_its_errors,
);

const ON_POSTGRES: &str = "
    CREATE TABLE cards (number text CONSTRAINT one_card UNIQUE CONSTRAINT long_enough CHECK (length(number) > 6));
    CREATE FUNCTION refuse(code text, words text) RETURNS int LANGUAGE plpgsql
    AS $$ BEGIN RAISE '% %', words, 'secret' USING ERRCODE = code, CONSTRAINT = 'card_rule'; END $$";

/// Each statement, and what its error shows.
const POSTGRES_FAILURES: &[(&str, &[&str])] = &[
    ("SELECT refuse('check_violation', 'bad card')", &["23514", "card_rule"]),
    ("SELECT refuse('42501', 'permission denied for card')", &["42501"]),
    ("SELECT refuse('42501', 'permission denied for table cards:')", &["42501"]),
    ("SELECT refuse('40001', 'try again with')", &["40001"]),
    ("SELECT refuse('AB123', 'bad card')", &["AB123"]),
    ("SELECT to_tsquery('secret &&& (')", &["42601"]),
    ("SELECT 1 'secret'", &["42601", "syntax"]),
    ("SELECT set_config('work_mem', 'secret', true)", &["22023"]),
    ("SELECT current_setting('secret')", &["42704"]),
    ("INSERT INTO cards VALUES ('secret1'), ('secret1')", &["23505", "one_card"]),
    ("INSERT INTO cards VALUES ('secret')", &["23514", "long_enough"]),
    ("SELECT FROM nowhere", &["42P01", "\"nowhere\" does not exist"]),
    ("SELECT nothing('secret', 1)", &["42883", "nothing(unknown, integer)"]),
];

const ON_SQLITE: &str = "
    CREATE TABLE cards (number TEXT UNIQUE CONSTRAINT long_enough CHECK (length(number) > 6));
    CREATE TRIGGER refuse BEFORE INSERT ON notes BEGIN SELECT RAISE(ABORT, 'bad card ' || NEW.number); END;
    CREATE VIRTUAL TABLE texts USING fts5 (body)";

const SQLITE_FAILURES: &[(&str, &[&str])] = &[
    ("INSERT INTO notes VALUES ('secret')", &["trigger"]),
    ("SELECT * FROM texts WHERE texts MATCH 'secret: x'", &["no such column"]),
    ("SELECT * FROM texts WHERE texts MATCH '*secret'", &[]),
    ("SELECT json_extract('{}', 'secret')", &["JSON path"]),
    ("SELECT 1 1 'secret", &["syntax"]),
    ("SELECT 'secret", &["unrecognized token"]),
    ("INSERT INTO cards VALUES ('secret1'), ('secret1')", &["UNIQUE", "cards.number"]),
    ("INSERT INTO cards VALUES ('secret')", &["CHECK", "long_enough"]),
    ("SELECT * FROM nowhere", &["no such table: nowhere"]),
];

#[track_caller]
fn assert_shows(error: &Error, causes: &[&str]) {
    let (message, all) = (format!("{error:#}"), format!("{error:#} {error:?}"));
    assert!(!all.contains("secret"), "{all}");
    assert!(causes.iter().all(|cause| message.contains(cause)), "{message} lacks {causes:?}");
}

/// A driver's error, after the `store_error` of its database.
fn through_store_error(driver: Driver, error: anyhow::Error) -> Result<Error> {
    Ok(match driver {
        Driver::Sqlx => postgres::store_error(error.downcast::<sqlx::Error>()?),
        Driver::TokioPostgres | Driver::Deadpool => {
            postgres::store_error(error.downcast::<tokio_postgres::Error>()?)
        }
        Driver::SeaOrm | Driver::SeaOrmClosure => {
            postgres::store_error(error.downcast::<sea_orm::DbErr>()?)
        }
        Driver::Diesel => postgres::store_error(error.downcast::<diesel::result::Error>()?),
        Driver::Sqlite => sqlite::store_error(error.downcast::<sqlx::Error>()?),
    })
}

async fn a_statements_error_names_its_cause_and_no_value(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let (schema, failures) = match driver {
        Driver::Sqlite => (ON_SQLITE, SQLITE_FAILURES),
        _ => (ON_POSTGRES, POSTGRES_FAILURES),
    };
    shop.sql(schema).await;
    for (sql, causes) in failures {
        let failed = shop.transaction(body!(tx => { tx.run(sql).await? })).await.unwrap_err();
        let error = through_store_error(driver, failed)?;
        assert_shows(&error, causes);
        assert_eq!(error.is_retryable(), causes.contains(&"40001"), "{sql}");
    }
    assert_eq!(shop.count("cards").await, 0);
    Ok(())
}

async fn a_trigger_on_the_ledger_puts_no_value_in_its_errors(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    shop.order("K1").await?;
    let (trigger, cause) = match driver {
        Driver::Sqlite => (
            "CREATE TRIGGER on_insert BEFORE INSERT ON idem_requests WHEN NEW.result NOT NULL
             BEGIN SELECT RAISE(ABORT, 'bad result ' || NEW.result); END;
             CREATE TRIGGER on_update BEFORE UPDATE ON idem_requests
             BEGIN SELECT RAISE(ABORT, 'bad result ' || coalesce(NEW.result, OLD.result)); END",
            "trigger",
        ),
        _ => (
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 RAISE 'bad result %', encode(coalesce(NEW.result, OLD.result), 'escape') USING ERRCODE = 'check_violation';
             END $$;
             CREATE TRIGGER refuse BEFORE UPDATE ON idem_requests FOR EACH ROW EXECUTE FUNCTION refuse()",
            "23514",
        ),
    };
    shop.sql(trigger).await;

    assert_shows(&shop.order("K2").await.unwrap_err().downcast()?, &[cause]);
    with_ledger!(shop, ledger => {
        let handler = async |_: &mut _| Ok::<_, Error>("secret".to_owned());
        assert_shows(&ledger.execute(&id("K3"), PAYLOAD, handler).await.unwrap_err(), &[cause]);
        assert_shows(&ledger.erase(&id("K1")).await.unwrap_err(), &[cause]);
    });
    assert!(shop.has("K1").await? && !shop.has("K2").await? && !shop.has("K3").await?);
    Ok(())
}

#[tokio::test]
async fn a_deferred_trigger_puts_no_value_in_a_rejected_commit() -> Result<()> {
    let shop = DriverShop::open(Driver::Sqlx).await?;
    let trigger = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE 'bad card secret' USING ERRCODE = 'check_violation'; END $$;
        CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON idem_requests INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION refuse()";
    shop.sql(trigger).await;
    let id = id("K1");
    for rejected in [
        shop.on_sqlx().execute(&id, PAYLOAD, async |_| Ok::<_, Error>(())).await.unwrap_err(),
        shop.on_deadpool().execute(&id, PAYLOAD, async |_| Ok::<_, Error>(())).await.unwrap_err(),
    ] {
        assert_eq!(rejected.code(), "commit_rejected");
        assert_shows(&rejected, &["23514"]);
    }
    assert!(!shop.has("K1").await?);
    Ok(())
}

#[tokio::test]
async fn rusqlites_errors_and_an_adapters_quote_no_value() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let store = SqliteStore::open_with(folder.path().join("shop.db"), |connection| {
        connection.create_scalar_function("check_card", 1, FunctionFlags::SQLITE_UTF8, |call| {
            let refusal = format!("bad card {}", call.get::<String>(0)?);
            Err::<i64, _>(rusqlite::Error::UserFunctionError(refusal.into()))
        })
    });
    let ledger = Ledger::new(store.await?);
    let tx = ledger.store().transaction().await?;
    tx.execute_batch(&format!("CREATE TABLE notes (number); {ON_SQLITE}"))?;
    let only_here: &[(&str, &[&str])] =
        &[("SELECT check_card('secret')", &[]), ("SELECT nmber FROM cards", &["column: nmber"])];
    for (sql, causes) in SQLITE_FAILURES.iter().chain(only_here) {
        let failed = tx.query_row(sql, [], |_| Ok(())).unwrap_err();
        let code = failed.sqlite_error().map(|said| said.extended_code);
        let adapted = SqlError::new(code, failed.to_string());
        assert!(!format!("{adapted:?}").contains("secret"), "{adapted:?}");
        assert_shows(&adapted.into(), &[]);
        assert_shows(&sqlite::store_error(failed), causes);
    }
    let adapted = postgres::SqlError::server("23514", "bad card secret");
    assert_shows(&postgres::store_error(adapted), &["23514"]);
    Ok(())
}

#[tokio::test]
async fn another_databases_error_is_not_taken_for_a_lost_connection() -> Result<()> {
    for driver in [Driver::Sqlite, Driver::Sqlx] {
        let shop = DriverShop::open(driver).await?;
        let failed =
            shop.transaction(body!(tx => { tx.run("SELECT 'secret").await? })).await.unwrap_err();
        let other =
            if let Stores::Sqlite(..) = shop.stores { Driver::Sqlx } else { Driver::Sqlite };
        let error = through_store_error(other, failed)?;
        assert!(!error.is_retryable());
        assert_shows(&error, &["another database"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_session_that_ends_over_an_encoding_means_that_the_transaction_was_ended() -> Result<()> {
    for driver in [Driver::Sqlx, Driver::Deadpool] {
        let shop = DriverShop::open(driver).await?;
        for (fatal, code) in [("off", "store_failure"), ("on", "transaction_ended")] {
            let sql =
                format!("SET exit_on_error = {fatal}; SELECT convert_to(U&'\\20AC', 'LATIN1')");
            let failed = shop.transaction(body!(tx => { tx.run(&sql).await? })).await.unwrap_err();
            assert_eq!(through_store_error(driver, failed)?.code(), code);
        }
    }
    Ok(())
}
