//! Many claims in one statement, and their receipts in another.

use idem_core::store::{
    BatchStore, Claim, Claimed, ClaimedInBatch, Enqueued, Receipt, async_trait, milliseconds,
};
use idem_core::{Content, Error, RequestId};

use crate::driver::{Param, Pool, id_columns, unexpected};
use crate::report::Report;
use crate::requests::hold_limit;
use crate::store::{Store, lock_wait};
use crate::transaction::Transaction;
use crate::{outbox, started};

const CLAIM: &str = "SELECT idem_claim_keys($1, $2, $3, $4, $5, $6, $7, $8)";
const RECEIPT: &str = "SELECT idem_receipt_batch($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19)";

#[async_trait]
impl<P: Pool> BatchStore for Store<P> {
    async fn claim_all(
        &self,
        claims: &[Claim<'_>],
    ) -> Result<(Transaction<P>, Vec<ClaimedInBatch>), Error> {
        let Claim { deadlines, room, .. } = *claims.first().ok_or_else(unexpected)?;
        let columns = id_columns(claims.iter().map(|claim| Some(claim.id)));
        let [accounts, users, operations, keys] =
            columns.each_ref().map(|column| Param::Texts(column));
        let keeps = Vec::from_iter(claims.iter().map(|claim| claim.keep.map(milliseconds)));
        let params = || {
            [
                accounts,
                users,
                operations,
                keys,
                Param::Ints(&keeps),
                lock_wait(deadlines.store),
                hold_limit(deadlines),
                i64::try_from(room).unwrap_or(i64::MAX).into(),
            ]
        };
        let (session, rows) = self.begin(CLAIM, params, deadlines.store).await?;
        let rows = rows.map_err(|failure| match failure.code() {
            "ID008" => Error::TooLarge { what: Content::Batch, limit: room },
            _ => failure.into(),
        })?;

        let mut transaction = Transaction::new(session, deadlines.hold);
        let mut answers = Vec::with_capacity(claims.len());
        for (Claim { id, .. }, row) in claims.iter().zip(rows) {
            let mut report = Report::read(row.unpack()?)?;
            transaction.exposed = report.exposed.take();
            answers.push(report.claimed(id).map(|claimed| {
                transaction.accounts.push(id.parts()[0].into());
                match claimed {
                    Claimed::Won(row, reading) => {
                        transaction.rows.insert((*id).clone(), row);
                        Claimed::Won((), reading)
                    }
                    Claimed::Found(reading) => Claimed::Found(reading),
                }
            }));
        }
        transaction.accounts.dedup();
        Ok((transaction, answers))
    }

    async fn commit_all(
        &self,
        mut transaction: Transaction<P>,
        mut receipts: Vec<(Receipt, Vec<Enqueued>)>,
    ) -> Result<(), Error> {
        let started =
            started::elements(receipts.iter_mut().flat_map(|(it, _)| std::mem::take(&mut it.jobs)));
        let started = Vec::from_iter(started.iter().map(|element| Some(&**element)));
        let mut claimed = std::mem::take(&mut transaction.rows);
        let mut rows =
            Vec::from_iter(receipts.iter().map(|(receipt, _)| claimed.remove(&receipt.id)));
        let refused: Vec<RequestId> = claimed
            .into_iter()
            .map(|(id, row)| {
                rows.push(Some(row));
                id
            })
            .collect();

        let columns =
            id_columns(receipts.iter().map(|(receipt, _)| &receipt.id).chain(&refused).map(Some));
        let [accounts, users, operations, keys] =
            columns.each_ref().map(|column| Param::Texts(column));
        let rows = rows.iter().map(|row| row.as_ref().map(|[row, by]| (&**row, &**by)).unzip());
        let (rows, writers): (Vec<_>, Vec<_>) = rows.collect();
        // These arrays have no elements for the refused claims, which come last. `unnest` pads them
        // with nulls, and a row with a null result is deleted.
        let contents =
            receipts.iter().map(|(Receipt { reference, fingerprint, result, payload, .. }, _)| {
                (
                    reference.as_deref(),
                    fingerprint.as_deref(),
                    result.as_deref(),
                    payload.as_deref(),
                )
            });
        let (references, fingerprints, results, payloads): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            contents.collect();
        let numbers = (1..).zip(&receipts).flat_map(|(number, (_, follow_ups))| {
            std::iter::repeat_n(Some(number), follow_ups.len())
        });
        let numbers = Vec::from_iter(numbers);
        let new = outbox::Columns::of(receipts.iter().flat_map(|(_, follow_ups)| follow_ups));
        let [ids, topics, bodies, lines, delays, waits] = new.params();
        let involved = Vec::from_iter(transaction.accounts.iter().map(|account| Some(&**account)));
        let params = [
            Param::Texts(&involved),
            accounts,
            users,
            operations,
            keys,
            Param::Texts(&rows),
            Param::Texts(&writers),
            Param::Texts(&references),
            Param::Blobs(&fingerprints),
            Param::Blobs(&results),
            Param::Blobs(&payloads),
            Param::Ints(&numbers),
            ids,
            topics,
            bodies,
            lines,
            delays,
            waits,
            Param::Blobs(&started),
        ];
        self.finish(transaction.session, RECEIPT, &params, &involved, transaction.hold_limit).await
    }
}
