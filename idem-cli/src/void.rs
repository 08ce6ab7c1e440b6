//! `void`, which must never say `voided` of an order that stands under a slightly different id.

use anyhow::{Result, ensure};
use idem::store::RecordStore;
use idem::{Ledger, RequestId, State};

use crate::lookup;
use crate::output::{self, Output};

pub async fn run(
    ledger: &Ledger<impl RecordStore>,
    id: &RequestId,
    force: bool,
    output: &Output,
) -> Result<()> {
    if !force {
        let others = ledger.namesakes(id).await?;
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
