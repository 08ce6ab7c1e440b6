use idem::{Error, Ledger, RequestId, postgres::PostgresStore};

/// `old_hash` is this request's hash, made exactly as the old code makes it.
pub async fn create_order(
    ledger: &Ledger<PostgresStore>,
    id: &RequestId,
    sku: &str,
    old_hash: &str,
) -> anyhow::Result<i64> {
    let (account, key) = (id.account(), id.key());
    let outcome = ledger.execute(id, sku, async |tx| {
        // This waits for an old instance that has the key, and keeps a later one out.
        let claim = "INSERT INTO old_keys VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        if tx.execute(claim, &[&account, &key, &old_hash]).await? == 0 {
            let read = "SELECT hash, order_id FROM old_keys WHERE account = $1 AND key = $2";
            let old = tx.query_one(read, &[&account, &key]).await?;
            if old.try_get::<_, &str>("hash")? != old_hash {
                return Err(Error::PayloadMismatch { id: id.clone() }.into());
            }
            let order: i64 = old.try_get("order_id")?;
            tx.set_reference(format!("order/{order}"))?;
            return Ok(order);
        }

        let insert = "INSERT INTO orders (sku) VALUES ($1) RETURNING id";
        let order: i64 = tx.query_one(insert, &[&sku]).await?.try_get(0)?;
        tx.set_reference(format!("order/{order}"))?;

        let answer = "UPDATE old_keys SET order_id = $3 WHERE account = $1 AND key = $2";
        tx.execute(answer, &[&account, &key, &order]).await?;
        anyhow::Ok(order)
    });
    Ok(outcome.await?.value)
}
