//! Opening a part and claiming in it, in one round trip where the driver allows.

use std::time::SystemTime;

use idem_core::Error;
use idem_core::store::{Claim, Claimed, timestamp};
use tokio::time::Instant;

use super::{Part, Sql, SqlError, digits, flag, literals};
use crate::driver::Row;
use crate::guesses::{Guess, Guesses};
use crate::report::Report;
use crate::store::SHORTEST_LOCK_WAIT;

const CLAIM: &str = "SELECT idem_claim_part($1) AS answer";

/// What `idem_claim_part` gives.
type Answer = Vec<Option<Vec<u8>>>;

pub(super) async fn send<Via>(
    transaction: &mut impl Sql<Via>,
    part: &Part,
    claim: &Claim<'_>,
    guesses: &Guesses,
) -> Result<Answer, SqlError> {
    // The guard is declared before the part's savepoint, so that a rollback to that leaves it open.
    // Declaring it fails if another request has its name, and the first savepoint lets the caller's
    // transaction survive that.
    let (name, guard) = (&part.name, part.declare_guard());
    let open = format!("SAVEPOINT {name}; {guard}; RELEASE {name}; SAVEPOINT {name}");
    let (asked, operation) = (argument(part, claim), claim.id.operation());
    let guess = guesses.of(operation);
    let unseen = format!(
        "{open}; SELECT FROM generate_series(1, idem_claim_unseen({}, {}))",
        literals(&asked),
        literals(&guess)
    );
    match transaction.batch_and_count(&unseen).await? {
        None => transaction.batch_and_call(&open, CLAIM, asked).await,
        // It was not won. Asking again fetches the record, and waits only for the time that is left.
        Some(0) => transaction.call(CLAIM, argument(part, claim)).await,
        Some(1) => Ok(won_as(guess)),
        Some(_) => {
            let fetch = "SELECT idem_unseen_report($1) AS answer";
            let answer = transaction.call(fetch, vec![name.clone().into()]).await?;
            let reported = |at: usize| answer.get(at).cloned().flatten().unwrap_or_default();
            guesses.learn(operation, [0, 1, 7].map(reported));
            Ok(answer)
        }
    }
}

pub(super) fn read(
    answer: Answer,
    part: &mut Part,
    claim: &Claim<'_>,
) -> Result<Claimed<()>, Error> {
    let mut row = Row::of_bytes(answer);
    part.session = [row.some(Row::bytes)?, row.some(Row::bytes)?];
    match Report::read(row)?.claimed(claim.id)? {
        Claimed::Won(row, reading) => {
            part.row = row;
            Ok(Claimed::Won((), reading))
        }
        Claimed::Found(reading) => Ok(Claimed::Found(reading)),
    }
}

fn argument(part: &Part, claim: &Claim<'_>) -> Vec<Vec<u8>> {
    let now = Instant::now();
    let waits =
        [claim.deadlines.duplicate - now, (claim.deadlines.store - now).max(SHORTEST_LOCK_WAIT)];
    let mut argument = Vec::from(claim.id.parts().map(Vec::from));
    argument.push(claim.keep.map(digits).unwrap_or_default());
    argument.extend(waits.map(digits));
    argument.extend([flag(claim.nested), part.name.clone().into()]);
    argument
}

/// The answer for a claim that was won as guessed. The row's address is left empty, since the
/// server has kept it for the receipt. The time is this process's, since nothing is decided by the
/// time of a claim that is won.
fn won_as([schema, role, horizon]: Guess) -> Answer {
    let (unknown, now) = (Some(Vec::new()), timestamp(SystemTime::now()).to_be_bytes());
    let horizon = Some(horizon).filter(|horizon| !horizon.is_empty());
    vec![Some(schema), Some(role), unknown.clone(), unknown, None, None, Some(now.into()), horizon]
}
