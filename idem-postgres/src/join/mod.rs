//! A request as one part of the caller's transaction: a savepoint, so that a failure undoes only
//! the request, and a guard, so that half of it can never commit.

#[cfg(feature = "diesel-async")]
mod diesel;
#[cfg(feature = "sea-orm")]
mod sea_orm;
#[cfg(feature = "sqlx")]
mod sqlx;
#[cfg(feature = "tokio-postgres")]
mod tokio_postgres;

use std::marker::PhantomData;
use std::time::Duration;

use futures_util::FutureExt;
use idem_core::Error;
use idem_core::store::{
    Claim, Claimed, Enqueued, JoinStore, Receipt, Savepoints, async_trait, milliseconds,
};
use tokio::time::Instant;

use crate::driver::{BEGIN_BATCH, HandlerError, Pool, Row};
use crate::error::{Failure, ServerError};
use crate::store::{SHORTEST_LOCK_WAIT, Store};
use crate::transaction::{RELEASE, SAVE, UNDO};

/// Takes the place of a transaction that has ended, so that its owner can roll back, and can neither
/// write nor commit.
const REOPEN: &str = "BEGIN READ ONLY; DECLARE idem_ended NO SCROLL CURSOR WITH HOLD FOR SELECT idem_refuse_commit(false)";

/// Runs the ledger's SQL on your driver's transaction, which lets `execute_in` join it.
///
/// To implement it for a type that is not yours, make `Via` any type that is.
pub trait Sql<Via = ()>: Send {
    /// Runs statements that have no parameters, in one message and without preparing them.
    fn batch(&mut self, sql: &str) -> impl Future<Output = Result<(), SqlError>> + Send;

    /// Runs a query whose one parameter is a `bytea[]`, as is its one value, named `answer`.
    fn call(
        &mut self,
        sql: &'static str,
        argument: Vec<Vec<u8>>,
    ) -> impl Future<Output = Result<Vec<Option<Vec<u8>>>, SqlError>> + Send;

    /// How many nested transactions the driver counts as open. Only a driver that can lose count needs
    /// this and the next method, as sqlx does when a nested `begin` is dropped.
    fn depth(&self) -> usize {
        0
    }

    /// If the count has fallen below `depth`, queues a rollback and `begin`, and restores the count.
    /// Otherwise the driver's commit would send nothing, and report success.
    fn restore_depth(&mut self, _depth: usize, _begin: &'static str) {}
}

/// Why a statement that went through [`Sql`] failed. [`store_error`](crate::store_error) takes it too.
pub struct SqlError(Failure);

impl SqlError {
    /// The server refused it, with this SQLSTATE and primary message.
    pub fn server(code: &str, message: &str) -> Self {
        Self(Failure::Server(ServerError::new(code, message, None, false)))
    }

    /// The server gave no verdict, as when the connection was lost.
    pub fn other(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self(Failure::connection(error))
    }

    /// `otherwise` has what is not particular to a caller's transaction.
    fn report(self, otherwise: impl FnOnce(Failure) -> Error) -> Error {
        let misuse = |reason| Error::InvalidArgument { what: "transaction", reason };
        match self.0 {
            Failure::Server(said) => match said.code.as_str() {
                "40001" | "40P01" => Error::RetryTransaction { source: said.into() },
                "25P01" => misuse("the connection is in no transaction"),
                "42P03" => misuse(
                    "another request in it is running, or was dropped half way; roll it back",
                ),
                _ => otherwise(Failure::Server(said)),
            },
            failure => otherwise(failure),
        }
    }
}

impl HandlerError for SqlError {
    fn scrubbed(self) -> Error {
        match self.0 {
            // Nothing is known of another driver's messages, which may quote a value.
            Failure::Connection(_) => {
                let cause = "the driver failed, with no verdict from the server";
                Error::Store { retryable: true, source: cause.into() }
            }
            failure => failure.in_handler(),
        }
    }
}

impl std::fmt::Debug for SqlError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SqlError").field(&self.0.code()).finish()
    }
}

#[derive(Debug)]
pub struct Part {
    /// Of both its savepoint and its guard. Two requests that overlap at one depth collide on it.
    name: String,
    held: Receipt,
    /// The driver's count of open transactions when it began.
    depth: usize,
    /// The claimed row's `ctid` and `xmin`, until the claim is undone or held.
    claimed: Option<[Vec<u8>; 2]>,
}

impl Part {
    /// With no parameters, so that one poll sends it. An id is a client's text, so it goes in hex.
    fn hold(&self) -> String {
        let fingerprint = self.held.fingerprint.as_deref().unwrap_or_default();
        let values = self.held.id.parts().map(str::as_bytes).into_iter().chain([fingerprint]);
        let values =
            Vec::from_iter(values.map(|it| format!("decode('{}', 'hex')", hex::encode(it))));
        format!("SELECT idem_hold_part(ARRAY[{}])", values.join(", "))
    }
}

#[async_trait]
impl<P: Pool, C: Sql<Via>, Via: 'static> JoinStore<C, Via> for Store<P> {
    type Part = Part;

    fn part(&self, depth: usize, held: Receipt) -> Part {
        Part { name: format!("idem_part_{depth}"), held, depth: 0, claimed: None }
    }

    async fn claim_in(
        &self,
        transaction: &mut C,
        part: &mut Part,
        claim: &Claim<'_>,
    ) -> Result<Claimed<()>, Error> {
        part.depth = transaction.depth();
        let name = &part.name;
        let begin = format!(
            "DECLARE {name} NO SCROLL CURSOR WITH HOLD FOR SELECT idem_refuse_commit(); SAVEPOINT {name}"
        );
        // Nothing is undone if this fails, since a savepoint of that name is another request's.
        transaction.batch(&begin).await.map_err(|error| error.report(Error::from))?;
        let claimed = self::claim(transaction, part, claim).await;
        if !matches!(claimed, Ok(Claimed::Won(..))) {
            let undone = self.undo_in(transaction, part).await;
            return claimed.and_then(|claimed| undone.map(|()| claimed));
        }
        claimed
    }

    async fn finish_in(
        &self,
        transaction: &mut C,
        part: &Part,
        receipt: Receipt,
        follow_ups: Vec<Enqueued>,
    ) -> Result<(), Error> {
        let Receipt { id, reference, fingerprint, result, payload, .. } = receipt;
        let mut argument = Vec::from(id.parts().map(Vec::from));
        argument.extend(part.claimed.clone().unwrap_or_default());
        argument.extend(
            [reference.map(Vec::from), fingerprint, result, payload].map(Option::unwrap_or_default),
        );
        for Enqueued { id, topic, body, line, delay, waits, .. } in follow_ups {
            let (line, delay) = (line.unwrap_or_default(), delay.map(digits).unwrap_or_default());
            argument.extend([id.into(), topic.into(), body, line.into(), delay, flag(waits)]);
        }
        let rejected = |error: SqlError| {
            error.report(|failure| Failure::BeforeCommit(failure.into()).at_commit())
        };
        transaction
            .call("SELECT idem_receipt_part($1) AS answer", argument)
            .await
            .map_err(rejected)?;
        let name = &part.name;
        transaction.batch(&format!("RELEASE {name}; CLOSE {name}")).await.map_err(rejected)
    }

    async fn undo_in(&self, transaction: &mut C, part: &mut Part) -> Result<(), Error> {
        let name = &part.name;
        run(transaction, &format!("ROLLBACK TO {name}; RELEASE {name}; CLOSE {name}")).await?;
        part.claimed = None;
        Ok(())
    }

    async fn hold_in(&self, transaction: &mut C, part: &mut Part) -> Result<bool, Error> {
        transaction.restore_depth(part.depth, "BEGIN");
        let hold = format!("ROLLBACK; {BEGIN_BATCH}; {}; COMMIT AND CHAIN", part.hold());
        let held = transaction.batch(&hold).await;
        part.claimed = None;
        // This fails only on a connection that can commit nothing anyway.
        let _ = transaction.batch(&format!("ROLLBACK; {REOPEN}")).await;
        match held {
            Err(SqlError(failure)) if failure.code() == "ID006" => Ok(false),
            held => held.map(|()| true).map_err(|error| error.report(Error::from)),
        }
    }

    /// In a transaction that is still whole, the guard refuses the commit.
    fn abandon_in(&self, transaction: &mut C, part: &Part) {
        if part.claimed.is_some() {
            transaction.restore_depth(part.depth, REOPEN);
            // The two times are equal only in a statement that is a transaction of its own.
            let hold = part.hold() + " WHERE transaction_timestamp() = statement_timestamp()";
            let _ = transaction.batch(&hold).now_or_never();
        }
    }

    fn savepoints(transaction: &mut C) -> Box<dyn Savepoints + '_> {
        Box::new(InPart(transaction, PhantomData))
    }
}

struct InPart<'t, C, Via>(&'t mut C, PhantomData<fn(Via)>);

#[async_trait]
impl<C: Sql<Via>, Via> Savepoints for InPart<'_, C, Via> {
    async fn save(&mut self) -> Result<(), Error> {
        run(self.0, SAVE).await
    }

    async fn release(&mut self) -> Result<(), Error> {
        run(self.0, RELEASE).await
    }

    async fn undo(&mut self) -> Result<(), Error> {
        run(self.0, UNDO).await
    }
}

/// Runs statements about a savepoint inside a part, or about the part's own.
async fn run<Via>(transaction: &mut impl Sql<Via>, sql: &str) -> Result<(), Error> {
    match transaction.batch(sql).await {
        Err(error) if error.0.is_out_of_transaction() => Err(Error::TransactionEnded),
        done => done.map_err(|error| error.report(Error::from)),
    }
}

async fn claim<Via>(
    transaction: &mut impl Sql<Via>,
    part: &mut Part,
    claim: &Claim<'_>,
) -> Result<Claimed<()>, Error> {
    let now = Instant::now();
    let waits =
        [claim.deadlines.duplicate - now, (claim.deadlines.store - now).max(SHORTEST_LOCK_WAIT)];
    let mut argument = Vec::from(claim.id.parts().map(Vec::from));
    argument.push(claim.keep.map(digits).unwrap_or_default());
    argument.extend(waits.map(digits));
    argument.push(flag(claim.nested));
    let answer = transaction.call("SELECT idem_claim_part($1) AS answer", argument).await;
    let mut row = Row::of_bytes(answer.map_err(|error| match error.0.code() {
        "ID007" => Error::Nested { id: claim.id.clone() },
        _ => error.report(Error::from),
    })?);
    let claimed = row.bytes()?.zip(row.bytes()?);
    let (_unfenced, _standby, reading) = (row.bytes()?, row.bytes()?, row.reading()?);
    match claimed {
        Some(claimed) => {
            part.claimed = Some(claimed.into());
            Ok(Claimed::Won((), reading))
        }
        None if reading.record.is_some() => Ok(Claimed::Found(reading)),
        None => Err(Error::InProgress { id: claim.id.clone() }),
    }
}

fn flag(is_set: bool) -> Vec<u8> {
    if is_set { "1" } else { "0" }.into()
}

fn digits(time: Duration) -> Vec<u8> {
    milliseconds(time).to_string().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store_error;

    #[test]
    fn another_drivers_error_says_whether_to_retry_and_quotes_no_value() {
        let errors = [
            SqlError::server("40001", "could not serialize access"),
            SqlError::server("22P02", "invalid input syntax: secret"),
            SqlError::other(std::io::Error::other("cannot decode secret")),
        ];
        let errors = errors.map(store_error);
        assert_eq!(errors.each_ref().map(Error::is_retryable), [true, false, true]);
        assert!(!format!("{errors:?}").contains("secret"));
    }
}
