//! Stepping the ledger's clock, by replacing `idem_now()`.

use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use idem_test_servers::try_until;

use crate::drill::lock::lock;
use crate::drill::messages::{Backend, now};
use crate::drill::stage::Stage;
use crate::drill::worker::clock_file;

/// Longer than every lease, delay and window that the workers set.
const STEP_MS: i64 = 3000;

/// A statement that is under way on PostgreSQL finishes with the old function.
const LINGER_MICROS: i64 = 500_000;

pub async fn step(stage: &Stage, forward: bool) -> Result<bool> {
    let (by, began) = (if forward { STEP_MS } else { -STEP_MS }, now());
    let (lead, database) = (stage.lead.fetch_add(by, SeqCst) + by, stage.database());
    if stage.backend == Backend::Sqlite {
        clock_file(&database.address)?.write_all_at(&lead.to_le_bytes(), 0)?;
    } else {
        let sql = format!(
            "CREATE OR REPLACE FUNCTION idem_now() RETURNS timestamptz LANGUAGE sql
             AS $$ SELECT date_trunc('milliseconds', clock_timestamp()) + {lead} * interval '1 ms' $$"
        );
        // The server may be restarting.
        try_until("the clock is set", || async { Ok(database.execute(&sql).await.is_ok()) })
            .await?;
    }
    if forward {
        lock(&stage.leaps).push(began..=now() + LINGER_MICROS);
    } else if stage.backend != Backend::Sqlite {
        lock(&stage.two_clocks).push(began..=now() + LINGER_MICROS);
    }
    Ok(true)
}
