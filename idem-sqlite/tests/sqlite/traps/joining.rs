//! `execute_in` on a connection that may be in no transaction.

use futures_util::FutureExt;
use idem_sqlite::rusqlite::{OptionalExtension, ffi, params_from_iter, types::Value};
use idem_sqlite::{Sql, SqlError};

use super::*;

/// A driver whose every answer takes another poll.
struct Slow(Connection);

impl Sql for Slow {
    async fn run(&mut self, sql: &str, values: Vec<Value>) -> Result<Vec<Value>, SqlError> {
        let row = self.0.query_row(sql, params_from_iter(values), |row| {
            (0..row.as_ref().column_count()).map(|column| row.get(column)).collect()
        });
        tokio::task::yield_now().await;
        let row = row.optional().map(Option::unwrap_or_default);
        row.map_err(|error| {
            SqlError::new(error.sqlite_error().map(|it| it.extended_code), error.to_string())
        })
    }
}

#[tokio::test]
async fn a_connection_in_no_transaction_is_left_as_it_was_wherever_the_request_is_dropped() {
    let (shop, id) = (new_shop().await, id("K1"));
    let mut slow = Slow(Connection::open(&shop.path).unwrap());
    for polls in 1.. {
        let handler = async |_: &mut idem_core::Joined<'_, Slow>| Ok::<_, Error>(());
        let mut request = Box::pin(shop.ledger.execute_in(&mut slow, &id, &5, handler));
        for _ in 1..polls {
            assert!(request.as_mut().now_or_never().is_none());
        }
        let answer = request.now_or_never();

        slow.0.execute_batch(INSERT_ORDER).unwrap();
        assert_eq!((shop.rows(), number(&slow.0, "PRAGMA synchronous")), ((polls, 0), 2));
        if let Some(answer) = answer {
            assert!(polls > 1 && answer.unwrap_err().to_string().contains("in no transaction"));
            break;
        }
    }
}

/// A driver that finds the file busy at its first statement.
struct BusyOnce(Slow, bool);

impl Sql for BusyOnce {
    async fn run(&mut self, sql: &str, values: Vec<Value>) -> Result<Vec<Value>, SqlError> {
        if std::mem::take(&mut self.1) {
            return Err(SqlError::new(Some(ffi::SQLITE_BUSY), "database is locked"));
        }
        self.0.run(sql, values).await
    }
}

#[tokio::test]
async fn a_busy_file_is_not_taken_for_a_transaction() {
    let shop = new_shop().await;
    let mut busy = BusyOnce(Slow(Connection::open(&shop.path).unwrap()), true);
    let handler = async |_: &mut idem_core::Joined<'_, BusyOnce>| Ok::<_, Error>(());
    let answer = shop.ledger.execute_in(&mut busy, &id("K1"), &5, handler).await;
    assert!(matches!(answer, Err(Error::RetryTransaction { .. })), "{answer:?}");
    assert_eq!((shop.rows(), busy.0.0.is_autocommit()), ((0, 0), true));
}
