use std::time::Duration;

use idem::{Error, Ledger, RequestId, postgres::PostgresStore};

pub async fn retire(
    ledger: &Ledger<PostgresStore>,
    id: &RequestId,
    order: i64,
) -> Result<(), Error> {
    let expiring = ledger.clone().with_retention_for(id.operation(), Duration::ZERO);
    let mark = expiring.execute(id, &(), async |tx| tx.set_reference(format!("order/{order}")));
    match mark.await {
        // These errors mean that idem has the key already.
        Ok(_) | Err(Error::PayloadMismatch { .. } | Error::Expired { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}
