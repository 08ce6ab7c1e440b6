//! Cuts the power under a busy SQLite ledger, and checks that all it had said is still true.

mod audit;
#[allow(unsafe_code)]
mod careless;
mod disk;
mod tape;
mod traffic;
#[allow(unsafe_code)]
mod vfs;

use anyhow::Result;

use audit::Loss;
use tape::KINDS;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn all_that_was_told_survives_a_power_cut() -> Result<()> {
    let events = traffic::record(|_| Ok(())).await?;
    let losses = audit::cut_everywhere(&events).await?;
    assert!(losses.is_empty(), "{} losses, first {:?}", losses.len(), &losses[..1]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_store_that_does_not_sync_its_commits_is_caught() -> Result<()> {
    let events = traffic::record(careless::set_up).await?;
    let losses = audit::cut_everywhere(&events).await?;
    for kind in KINDS {
        let caught =
            losses.iter().any(|(_, loss)| matches!(loss, Loss::Untrue(told) if told.kind == kind));
        assert!(caught, "no cut lost a {kind:?}");
    }
    Ok(())
}
