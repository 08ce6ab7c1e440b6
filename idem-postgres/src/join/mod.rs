//! A request as one part of the caller's transaction: a savepoint, so that a failure undoes only
//! the request, and a guard, so that half of it can never commit.
//!
//! One round trip opens both and claims. A second writes the receipt and closes the guard, and as a
//! rule the savepoint is left for the caller's commit. So an earlier request's savepoint may have the
//! same name. A rollback to that one also drops this request's guard, so each `ROLLBACK TO` is followed
//! by a statement that notices. Names that never repeat would flood `pg_stat_statements`.

mod claim;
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

use crate::driver::{BEGIN_UPKEEP, HandlerError, Pool, Row};
use crate::error::{Failure, ServerError};
use crate::report::Address;
use crate::store::Store;
use crate::transaction::{RELEASE, SAVE, UNDO};

/// Takes the place of a transaction that has ended, so that its owner can roll back, and can neither
/// write nor commit.
macro_rules! reopen {
    ($then:literal) => {
        concat!(
            "BEGIN READ ONLY; ",
            $then,
            "DECLARE idem_ended NO SCROLL CURSOR WITH HOLD FOR SELECT idem_refuse_commit()"
        )
    };
}

/// Here any error ends the session. Otherwise a refused write would leave the transaction failed,
/// and PostgreSQL reports success for the commit of a failed one.
const REOPEN: &str = reopen!("SET LOCAL exit_on_error = on; ");
/// For a request inside another's handler. Errors must not end the session here, since the outer
/// request has yet to find that its own part is gone, and to hold its key.
const REOPEN_INSIDE: &str = reopen!("");

/// Runs the ledger's SQL on your driver's transaction, which lets `execute_in` join it.
///
/// To implement it for a type that is not yours, make `Via` any type that is.
///
/// With only the two required methods, a first attempt adds three round trips. To classify the errors of
/// your own statements, make a [`SqlError`] of each and pass it to [`store_error`](crate::store_error).
pub trait Sql<Via = ()>: Send {
    /// Runs statements that have no parameters, in one message and without preparing them.
    fn batch(&mut self, sql: &str) -> impl Future<Output = Result<(), SqlError>> + Send;

    /// Runs a query whose one parameter is a `bytea[]`, as is its one value, named `answer`.
    fn call(
        &mut self,
        sql: &'static str,
        argument: Vec<Vec<u8>>,
    ) -> impl Future<Output = Result<Vec<Option<Vec<u8>>>, SqlError>> + Send;

    /// [`batch`](Self::batch), and then [`call`](Self::call). A driver that can send both at once saves
    /// a round trip. It must keep their order, and give the first error. The argument has no payload or result.
    fn batch_and_call(
        &mut self,
        statements: &str,
        sql: &'static str,
        argument: Vec<Vec<u8>>,
    ) -> impl Future<Output = Result<Vec<Option<Vec<u8>>>, SqlError>> + Send {
        async move {
            self.batch(statements).await?;
            self.call(sql, argument).await
        }
    }

    /// [`batch`](Self::batch) that gives the number of rows which its last statement selected. It saves
    /// that round trip on a driver that cannot send both at once. The default sends nothing, and gives `None`.
    fn batch_and_count(
        &mut self,
        _sql: &str,
    ) -> impl Future<Output = Result<Option<u64>, SqlError>> + Send {
        async { Ok(None) }
    }

    /// How many nested transactions the driver counts as open. Only a driver that can lose count needs
    /// this and the next method, as sqlx does when a nested `begin` is dropped.
    fn depth(&self) -> usize {
        0
    }

    /// If the count has fallen below `depth`, queues a rollback and `begin`, and restores the count.
    /// Otherwise the driver's commit would send nothing, and report success. If it has not, this may
    /// queue a statement whose only use is to fail in a transaction that has failed.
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

    /// Turns it into the ledger's error. `otherwise` converts the failures that mean nothing
    /// special in a caller's transaction.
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
    /// The name of both its savepoint and its guard. Two requests that overlap at one depth collide
    /// on it.
    name: String,
    held: Receipt,
    reopen: &'static str,
    /// The driver's count of open transactions when it began.
    depth: usize,
    /// The address of the claimed row. It is empty if only the server knows it.
    row: Address,
    /// The ledger's schema and the role, which the caller may have set for its transaction alone.
    session: [Vec<u8>; 2],
    stage: Stage,
}

/// How far a part has come, which says what to send if it is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// It has no savepoint that is known to be open, and its handler has not run.
    Closed,
    /// Its savepoint and its guard may be open.
    Claiming,
    Claimed,
    /// The receipt may have been written, and have closed the guard.
    Finishing,
    /// The undo has been sent, and will find out whether the transaction had ended.
    Undoing,
    /// The transaction had ended, and the key is not yet held.
    Escaped,
}

impl Part {
    /// The statements that hold the key for an operator. They have no parameters, so that one poll
    /// sends them from a `Drop`.
    fn hold(&self, select: &str) -> String {
        let [schema, role] = self.session.each_ref().map(|name| literal(name));
        let fingerprint = self.held.fingerprint.as_deref().unwrap_or_default();
        let values = self.held.id.parts().map(str::as_bytes).into_iter().chain([fingerprint]);
        format!(
            "{select} set_config('search_path', quote_ident(convert_from({schema}, 'UTF8')), true),
                set_config('role', convert_from({role}, 'UTF8'), true);
            {select} idem_hold_part({})",
            literals(values)
        )
    }

    fn declare_guard(&self) -> String {
        format!("DECLARE {} NO SCROLL CURSOR WITH HOLD FOR SELECT idem_refuse_commit()", self.name)
    }

    fn hold_and_reopen(&self) -> String {
        format!("ROLLBACK; {BEGIN_UPKEEP}; {}; COMMIT; {}", self.hold("SELECT"), self.reopen)
    }

    /// A statement that ends the session if `condition` is true, so that the caller's commit fails.
    /// Outside a transaction it first commits the held receipt. Inside one, its own `COMMIT` is
    /// refused, and that error ends the session.
    fn end_session_if(&self, condition: &str) -> String {
        format!(
            "DO $$ BEGIN IF {condition} THEN
                SET LOCAL exit_on_error = on; {}; COMMIT; SET LOCAL exit_on_error = on;
                RAISE 'a handler ended its transaction, and its key is held' USING ERRCODE = 'ID001';
            END IF; END $$",
            self.hold("PERFORM")
        )
    }
}

#[async_trait]
impl<P: Pool, C: Sql<Via>, Via: 'static> JoinStore<C, Via> for Store<P> {
    type Part = Part;

    fn part(&self, depth: usize, held: Receipt) -> Part {
        let (name, (row, session)) = (format!("idem_part_{depth}"), Default::default());
        let reopen = if depth == 0 { REOPEN } else { REOPEN_INSIDE };
        Part { name, held, reopen, depth: 0, row, session, stage: Stage::Closed }
    }

    async fn claim_in(
        &self,
        transaction: &mut C,
        part: &mut Part,
        claim: &Claim<'_>,
    ) -> Result<Claimed<()>, Error> {
        part.depth = transaction.depth();
        part.stage = Stage::Claiming;
        let claimed = match claim::send(transaction, part, claim, &self.guesses).await {
            Ok(answer) => claim::read(answer, part, claim),
            // Not even the savepoint was made.
            Err(error) if matches!(error.0.code(), "25P01" | "25P02") => {
                part.stage = Stage::Closed;
                return Err(error.report(Error::from));
            }
            // Another request has the guard's name, and the collision has failed the transaction.
            // Mend that, since the other's guard cannot refuse the commit of a failed transaction.
            Err(error) if error.0.code() == "42P03" => {
                part.stage = Stage::Closed;
                run(transaction, &format!("ROLLBACK TO {0}; RELEASE {0}", part.name)).await?;
                return Err(error.report(Error::from));
            }
            Err(error) if error.0.code() == "ID007" => Err(Error::Nested { id: claim.id.clone() }),
            Err(error) => Err(error.report(Error::from)),
        };
        if !matches!(claimed, Ok(Claimed::Won(..))) {
            let undone = self.undo_in(transaction, part).await;
            return claimed.and_then(|claimed| undone.map(|()| claimed));
        }
        part.stage = Stage::Claimed;
        claimed
    }

    async fn finish_in(
        &self,
        transaction: &mut C,
        part: &mut Part,
        receipt: Receipt,
        follow_ups: Vec<Enqueued>,
    ) -> Result<(), Error> {
        let Receipt { id, reference, fingerprint, result, payload, jobs, .. } = receipt;
        let mut argument = Vec::from(id.parts().map(Vec::from));
        argument.extend(part.row.clone().map(Vec::from));
        argument.extend(
            [reference.map(Vec::from), fingerprint, result, payload].map(Option::unwrap_or_default),
        );
        argument.push(part.name.clone().into());
        argument.push((argument.len() + 1 + 6 * follow_ups.len()).to_string().into());
        for Enqueued { id, topic, body, line, delay, waits, .. } in follow_ups {
            let (line, delay) = (line.unwrap_or_default(), delay.map(digits).unwrap_or_default());
            argument.extend([id.into(), topic.into(), body, line.into(), delay, flag(waits)]);
        }
        argument.extend(crate::started::elements(jobs));
        let rejected = |error: SqlError| {
            error.report(|failure| Failure::BeforeCommit(failure.into()).at_commit())
        };
        part.stage = Stage::Finishing;
        let answer = transaction.call("SELECT idem_receipt_part($1) AS answer", argument).await;
        if let Err(SqlError(Failure::Server(_))) = answer {
            part.stage = Stage::Claimed;
        }
        let must_release = Row::of_bytes(answer.map_err(rejected)?).count()? > 0;
        if must_release {
            transaction.batch(&format!("RELEASE {}", part.name)).await.map_err(rejected)?;
        }
        part.stage = Stage::Closed;
        Ok(())
    }

    async fn undo_in(&self, transaction: &mut C, part: &mut Part) -> Result<(), Error> {
        // The receipt may have closed the guard. The undo would then find it missing, and wrongly
        // blame the handler for ending the transaction.
        if part.stage == Stage::Finishing {
            let source = "the database did not confirm the request's receipt".into();
            return Err(Error::RetryTransaction { source });
        }
        part.stage = if part.stage == Stage::Claimed { Stage::Undoing } else { Stage::Closed };
        let name = &part.name;
        run(transaction, &format!("ROLLBACK TO {name}; RELEASE {name}; CLOSE {name}")).await?;
        part.stage = Stage::Closed;
        Ok(())
    }

    async fn hold_in(&self, transaction: &mut C, part: &mut Part) -> Result<bool, Error> {
        part.stage = Stage::Escaped;
        if transaction.depth() < part.depth {
            transaction.restore_depth(part.depth, "BEGIN");
        }
        let Err(error) = transaction.batch(&part.hold_and_reopen()).await else { return Ok(true) };
        // This fails only on a connection that can commit nothing anyway.
        let _ = transaction.batch(&format!("ROLLBACK; {}", part.reopen)).await;
        match error.0 {
            failure if failure.code() == "ID006" => Ok(false),
            // It is the caller's connection, so no later try gets another.
            Failure::Connection(source) => Err(Error::Store { retryable: false, source }),
            _ => Err(error.report(Error::from)),
        }
    }

    /// Leaves the guard open, to refuse the caller's commit. It cannot do so in a transaction that
    /// has failed, whose commit reports success. So `ROLLBACK TO` first mends any failure, and the
    /// guard is declared again if it is missing.
    fn abandon_in(&self, transaction: &mut C, part: &Part) {
        let name = &part.name;
        let is_gone = format!("NOT EXISTS (SELECT FROM pg_cursors WHERE name = '{name}')");
        let mend = format!(
            "ROLLBACK TO {name}; DO $$ BEGIN IF {is_gone} THEN EXECUTE '{}'; END IF; END $$",
            part.declare_guard()
        );
        // The two times are equal only in a statement that is a transaction of its own.
        let has_ended = "transaction_timestamp() = statement_timestamp()";
        let statements = match part.stage {
            Stage::Closed => return,
            // The claim may never have been sent, and the rollback needs a savepoint.
            Stage::Claiming => vec![format!("SAVEPOINT {name}"), mend],
            Stage::Claimed => vec![part.end_session_if(&is_gone), mend],
            Stage::Finishing => {
                vec![part.end_session_if(has_ended), format!("SAVEPOINT {name}"), mend]
            }
            Stage::Undoing => vec![part.end_session_if(has_ended)],
            Stage::Escaped => vec![part.hold_and_reopen(), format!("ROLLBACK; {}", part.reopen)],
        };
        if transaction.depth() >= part.depth {
            statements.iter().for_each(|sql| drop(transaction.batch(sql).now_or_never()));
        }
        transaction.restore_depth(part.depth, part.reopen);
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

/// An id is a client's text, so it goes in hex. That reads the same in every encoding, and whatever
/// `standard_conforming_strings` is.
fn literal(bytes: &[u8]) -> String {
    format!("decode('{}', 'hex')", hex::encode(bytes))
}

/// A `bytea[]`. A server logs the text of a statement that fails, so this is never for a payload or a result.
fn literals(values: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    let values = Vec::from_iter(values.into_iter().map(|value| literal(value.as_ref())));
    format!("ARRAY[{}]", values.join(", "))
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
