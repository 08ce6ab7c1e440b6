//! Locking, finding and writing jobs. The receipt stores what a handler's transaction stages.

use std::time::SystemTime;

use idem_core::store::{
    Claim, Detail, JobStore, JobUpdate, JobWrite, Reading, Start, Unfinished, async_trait,
    milliseconds, timestamp,
};
use idem_core::{Error, RequestId};
use tokio::time::Instant;

use crate::driver::{
    BEGIN_UPKEEP, Driver, Param, Pool, Row, Session, account, id_columns, parts, unexpected,
};
use crate::report::Report;
use crate::standby::has_standby;
use crate::store::{Store, lock_wait};
use crate::transaction::Transaction;

const LOCK_DUE: &str = "SELECT idem_lock_due($1, $2, $3, $4)";
const WRITE: &str =
    "SELECT idem_write_jobs($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";

macro_rules! in_state {
    ($state:literal) => {
        concat!(
            "(SELECT account, user_id, operation, key, state, created_at FROM idem_requests WHERE state = '",
            $state,
            "' AND (account, user_id, operation, key) > (",
            account!("$1"),
            ", $2, $3, $4) ORDER BY account, user_id, operation, key LIMIT $5)"
        )
    };
}

const UNFINISHED: &str = concat!(
    "SELECT account::text AS name, user_id, operation, key, state, idem_ms(created_at) FROM (",
    in_state!("running"),
    " UNION ALL ",
    in_state!("held"),
    ") r ORDER BY account, user_id, operation, key LIMIT $5"
);

pub(crate) const RELEASE: &str = "SELECT idem_release($1, $2, $3, $4, $5)";

#[async_trait]
impl<P: Pool> JobStore for Store<P> {
    async fn lock_job(
        &self,
        &Claim { id, deadlines, .. }: &Claim<'_>,
        detail: Detail,
    ) -> Result<(Transaction<P>, Reading), Error> {
        self.lock_record(id, detail, deadlines).await
    }

    fn stage_job(transaction: &mut Transaction<P>, update: JobUpdate) {
        transaction.job = Some(update);
    }

    async fn due_jobs(
        &self,
        operation: &str,
        version: u32,
        limit: u32,
        deadline: Instant,
    ) -> Result<Vec<RequestId>, Error> {
        self.take_jobs(operation, version, limit, deadline, &mut |_, _| None).await
    }

    async fn take_jobs(
        &self,
        operation: &str,
        version: u32,
        limit: u32,
        deadline: Instant,
        start: &mut Start<'_>,
    ) -> Result<Vec<RequestId>, Error> {
        let [version, limit] = [version, limit].map(|number| i64::from(number).into());
        let mut session = self.session(deadline).await?;
        let params = [operation.into(), version, limit, lock_wait(deadline)];
        let (mut writes, mut left) = (Vec::new(), Vec::new());
        for row in session.begin(BEGIN_UPKEEP, LOCK_DUE, &params).await? {
            let mut row = row.unpack()?;
            let id = row.id()?;
            match start(&id, Report::read(row)?.reading) {
                Some(write) => writes.push(write),
                None => left.push(id),
            }
        }
        if !writes.is_empty() {
            let made = self.write(Some(session), &writes, deadline).await?;
            let refused = writes.into_iter().zip(made).filter(|(_, made)| !made);
            left.extend(refused.map(|(write, _)| write.receipt.id));
        }
        Ok(left)
    }

    async fn write_jobs(&self, writes: &[JobWrite], deadline: Instant) -> Result<Vec<bool>, Error> {
        self.write(None, writes, deadline).await
    }

    async fn unfinished(
        &self,
        after: &RequestId,
        limit: u32,
        deadline: Instant,
    ) -> Result<Vec<Unfinished>, Error> {
        let params = [&parts(after)[..], &[i64::from(limit).into()]].concat();
        let (rows, now) = self.upkeep(UNFINISHED, &params, deadline).await?;
        let unfinished = |mut row: Row| {
            let (id, state) = (row.id()?, row.some(Row::text)?.parse().map_err(|_| unexpected())?);
            Ok(Unfinished::new(id, state, row.some(Row::time)?, now))
        };
        rows.into_iter().map(unfinished).collect()
    }

    async fn release(
        &self,
        id: &RequestId,
        created_at: SystemTime,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let params = [&parts(id)[..], &[timestamp(created_at).into()]].concat();
        Ok(Row::only(self.upkeep(RELEASE, &params, deadline).await?.0)?.count()? > 0)
    }
}

impl<P: Pool> Store<P> {
    /// Makes the writes and commits, in `session`'s transaction or in a new one.
    async fn write(
        &self,
        session: Option<<P::Driver as Driver>::Session>,
        writes: &[JobWrite],
        deadline: Instant,
    ) -> Result<Vec<bool>, Error> {
        fn column<'w, T>(
            writes: &'w [JobWrite],
            get: fn(&'w JobWrite) -> Option<T>,
        ) -> Vec<Option<T>> {
            writes.iter().map(get).collect()
        }
        let ids = id_columns(writes.iter().map(|write| Some(&write.receipt.id)));
        let states = column(writes, |write| Some(write.receipt.state.as_str()));
        let numbers = [
            column(writes, |write| write.receipt.keep.map(milliseconds)),
            column(writes, |write| write.update.due_in.map(milliseconds)),
            column(writes, |write| Some(write.update.version.into())),
            column(writes, |write| write.update.checkpoints.len().try_into().ok()),
        ];
        let contents = [
            column(writes, |write| Some(&*write.replaces)),
            column(writes, |write| Some(&*write.update.journal)),
            column(writes, |write| write.receipt.result.as_deref()),
            column(writes, |write| write.receipt.payload.as_deref()),
        ];
        let checkpoints = writes.iter().flat_map(|write| &write.update.checkpoints);
        let (positions, checkpoints): (Vec<_>, Vec<_>) = checkpoints
            .map(|(position, bytes)| (Some(i64::from(*position)), Some(&**bytes)))
            .unzip();

        let mut params = Vec::from_iter(ids.iter().chain([&states]).map(|it| Param::Texts(it)));
        params.extend(numbers.iter().map(|column| Param::Ints(column)));
        params.extend(contents.iter().map(|column| Param::Blobs(column)));
        params.extend([Param::Ints(&positions), Param::Blobs(&checkpoints)]);
        let rows = match session {
            Some(mut session) => session.commit(WRITE, &params).await?,
            None => self.upkeep(WRITE, &params, deadline).await?.0,
        };
        let mut row = Row::only(rows)?.unpack()?;
        if let Some(server) = has_standby(&mut row)? {
            self.barrier(server, &ids[0], deadline).await?;
        }
        writes.iter().map(|_| Ok(row.bytes()?.is_some())).collect()
    }
}
