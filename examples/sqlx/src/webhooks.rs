//! `execute_batch`: a payment provider's events, which arrive in batches and more than once.

use axum::Json;
use axum::extract::{Path, State};
use idem::{Ledger, Outcome, RequestId, Scope, postgres::SqlxStore};
use serde::{Deserialize, Serialize};
use sqlx::Connection;

use crate::{failure::Failure, name::Name, repository, tenant};

const EVENTS_PER_COMMIT: usize = 500;

#[derive(Deserialize)]
pub struct Event {
    id: String,
    payment: Payment,
}

/// A deposit, or below zero a chargeback. Only this is compared with the first delivery, so the
/// rest of an event, such as a count of attempts, may change.
#[derive(Serialize, Deserialize)]
struct Payment {
    wallet: String,
    cents: i64,
}

/// What became of each event, by its id.
#[derive(Default, Serialize)]
pub struct Report {
    applied: Vec<String>,
    replayed: Vec<String>,
    /// With the reason's code. A real service would keep these for an operator.
    rejected: Vec<(String, &'static str)>,
}

/// After an error the provider delivers everything again, and what has committed replays.
pub async fn receive(
    State(ledger): State<Ledger<SqlxStore>>,
    Path(tenant): Path<Name>,
    Json(events): Json<Vec<Event>>,
) -> Result<Json<Report>, Failure> {
    let (mut report, mut requests) = (Report::default(), Vec::new());
    for Event { id, payment } in events {
        match RequestId::new(Scope::account(&*tenant), "payment", &id) {
            Ok(id) => requests.push((id, payment)),
            Err(error) => report.rejected.push((id, error.code())),
        }
    }

    let mut batches = Vec::from_iter(requests.chunks(EVENTS_PER_COMMIT).rev());
    while let Some(batch) = batches.pop() {
        match (apply(&ledger, &tenant, batch).await, batch) {
            (Ok(answers), _) => {
                for ((id, _), answer) in batch.iter().zip(answers) {
                    report.add(id, answer)?;
                }
            }
            (Err(Failure::Refused { code, .. }), [(poison, _)]) => {
                report.rejected.push((poison.key().into(), code));
            }
            // One poison event fails its whole batch, which stores nothing. Halving finds it.
            (Err(Failure::Refused { .. }), _) => {
                let (first, second) = batch.split_at(batch.len() / 2);
                batches.extend([second, first]);
            }
            (Err(failure), _) => return Err(failure),
        }
    }
    Ok(Json(report))
}

async fn apply(
    ledger: &Ledger<SqlxStore>,
    tenant: &str,
    batch: &[(RequestId, Payment)],
) -> Result<Vec<Result<Outcome<i64>, idem::Error>>, Failure> {
    let answers = ledger.execute_batch(batch, async |connection, fresh| {
        // A savepoint in the ledger's transaction, of the type that the repository takes.
        let mut tx = connection.begin().await?;
        tenant::enter(&mut tx, tenant).await?;
        let wallets = Vec::from_iter(fresh.iter().map(|event| &*event.payload.wallet));
        repository::lock(&mut tx, &wallets).await?;

        let mut entries = Vec::new();
        for event in fresh {
            let Payment { wallet, cents } = event.payload;
            entries.push(repository::add(&mut tx, wallet, *cents).await?);
        }
        tx.commit().await?;
        Ok(entries)
    });
    answers.await
}

impl Report {
    fn add(
        &mut self,
        id: &RequestId,
        answer: Result<Outcome<i64>, idem::Error>,
    ) -> Result<(), idem::Error> {
        let id = id.key().to_owned();
        match answer {
            Ok(outcome) if outcome.replayed => self.replayed.push(id),
            Ok(_) => self.applied.push(id),
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) => self.rejected.push((id, error.code())),
        }
        Ok(())
    }
}
