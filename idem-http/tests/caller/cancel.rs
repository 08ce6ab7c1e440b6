//! What a cancelled request says of its call.

use idem_core::store::{JobStore, RecordStore};
use idem_core::{Resolution, State};
use idem_http::caller::Status;

use crate::buyer::{Buyer, ORDER, caller};
use crate::supplier::{LOST, reply};

crate::on_both_databases!(a_cancelled_request_is_rejected_only_if_it_did_not_happen);

async fn a_cancelled_request_is_rejected_only_if_it_did_not_happen(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    let (ledger, caller) = (&buyer.ledger, caller(&buyer.ledger, buyer.supplier()));
    let answered = |status| Resolution::Happened(format!(r#"{{"status":{status},"body":"O-7"}}"#));
    for (name, resolution, expected) in [
        ("happened", answered(201), ("confirmed", true)),
        ("declined", answered(402), ("rejected", true)),
        ("did not", Resolution::DidNotHappen, ("rejected", false)),
    ] {
        let id = buyer.id(name);
        buyer.attempt(&caller, &id, LOST).await;
        assert_eq!(ledger.cancel_job(&id, "ana", "wrong part").await.unwrap(), State::Held);
        ledger
            .resolve(&ledger.lookup(&id).await.unwrap(), resolution, "ana", "asked")
            .await
            .unwrap();

        let status = caller.send(&id, &ORDER).await.unwrap();
        assert_eq!((&*status.to_string(), status != Status::Rejected(None)), expected, "{name}");
        assert_eq!(caller.status(&id).await.unwrap(), Some(status), "{name}");
        assert_eq!(buyer.stored(&id).await.contains("O-7"), expected.1, "{name}");
        assert_eq!(buyer.script.seen().len(), 1);
    }

    let id = buyer.id("never in doubt");
    buyer.attempt(&caller, &id, reply(429, "", "")).await;
    assert_eq!(ledger.cancel_job(&id, "ana", "wrong part").await.unwrap(), State::Failed);
    assert_eq!(caller.send(&id, &ORDER).await.unwrap(), Status::Rejected(None));
}
