//! A clock that a test can move, by replacing `idem_now()`. The ledger's own SQL has no way to.
//!
//! A setting of the session would not keep tests on one ledger apart, since a relay or a sweep
//! would apply its own time to every row. Nor would it reach a caller's own transaction.

use std::time::Duration;

use idem_core::Error;
use idem_core::store::{Instant, async_trait};
use idem_core::testing::Clock;

use crate::driver::{BEGIN_UPKEEP, Pool, Session};
use crate::store::Store;

/// The lock is the one that migrations take. Citus replaces a function only over one connection to each worker.
const LOCK: &str = "SELECT 1::bigint
    FROM pg_advisory_xact_lock(1768187245, 0), set_config('idem.move_by', $1::bigint::text, true),
        set_config('citus.multi_shard_modify_mode', 'sequential', true) AS one_connection";

const OLD_REQUEST: &str = "SELECT 1::bigint FROM idem_requests
    WHERE created_at < clock_timestamp() - interval '1 hour' LIMIT 1";

/// Replaces `idem_now()` with one that is further ahead. The real time is read first, so that the
/// present lead is never measured too short. The lead ends after an hour, since a test that is
/// killed cannot put the clock back.
const MOVE: &str = "DO $do$
DECLARE
    real_now constant timestamptz := date_trunc('milliseconds', clock_timestamp());
    lead_ms constant bigint := idem_ms(idem_now()) - idem_ms(real_now) + current_setting('idem.move_by')::bigint;
BEGIN
    EXECUTE format(
        $f$CREATE OR REPLACE FUNCTION %s.idem_now() RETURNS timestamptz LANGUAGE sql AS $$
            SELECT date_trunc('milliseconds', clock_timestamp())
                + CASE WHEN clock_timestamp() < to_timestamp(%s) THEN %s ELSE 0 END * interval '1 ms'
        $$$f$,
        (SELECT pronamespace::regnamespace FROM pg_proc WHERE oid = 'idem_now'::regproc),
        idem_ms(real_now + interval '1 hour') / 1000, lead_ms);
END $do$";

#[async_trait]
impl<P: Pool> Clock for Store<P> {
    async fn move_clock(&self, by: Duration, deadline: Instant) -> Result<(), Error> {
        let mut session = self.session(deadline).await?;
        session.begin(BEGIN_UPKEEP, LOCK, &[by.into()]).await?;
        if !session.query(OLD_REQUEST, &[]).await?.is_empty() {
            return Err(Error::InvalidArgument {
                what: "ledger",
                reason: "it has requests that are over an hour old, so its clock was not moved; give the test a database of its own",
            });
        }
        session.script(MOVE).await?;
        Ok(session.commit("SELECT 1::bigint", &[]).await.map(drop)?)
    }
}
