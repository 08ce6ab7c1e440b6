//! `void`, which must never say `voided` of an order that stands under a slightly different id.

use anyhow::{Result, ensure};
use idem::store::RecordStore;
use idem::{Ledger, RequestId, Scope, State};

use crate::lookup;
use crate::output::{self, Output};

pub async fn run(
    ledger: &Ledger<impl RecordStore>,
    id: &RequestId,
    force: bool,
    output: &Output,
) -> Result<()> {
    if !force && matches!(ledger.lookup(id).await?.state, State::NotRecorded | State::Voided) {
        let mut others =
            ledger.find(&Scope::account(id.account()), id.key(), None, usize::MAX).await?;
        others.retain(|other| other.id != *id && other.state != State::Voided);
        lookup::note_each(&others, output);
        ensure!(
            others.is_empty(),
            "nothing was changed, since the account has this key in {}; check --operation and \
             --user, or add --force if yours is a different request",
            output::count(others.len() as u64, "other request"),
        );
    }
    let stands = ledger.void(id).await?;
    let state = stands.state;
    lookup::show(stands, output)?;
    ensure!(state == State::Voided, "the key was not voided, since its request is {state}");
    Ok(())
}
