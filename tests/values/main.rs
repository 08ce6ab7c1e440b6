//! Values come back as they went in, and a payload is never refused under its own key.

mod debug;
mod limits;
mod results;
mod sets;

use idem::sqlite::SqliteStore;
use idem::{Error, Ledger, Outcome, RequestId, Scope, State};
use serde::{Serialize, de::DeserializeOwned};

struct Shop {
    ledger: Ledger<SqliteStore>,
    _folder: tempfile::TempDir,
}

fn new_id() -> RequestId {
    RequestId::new(Scope::account("A7"), "order", idem::new_key()).unwrap()
}

impl Shop {
    async fn open() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = SqliteStore::open(folder.path().join("shop.db")).await.unwrap();
        Self { ledger: Ledger::new(store), _folder: folder }
    }

    async fn answer<T: Serialize + DeserializeOwned>(
        &self,
        id: &RequestId,
        result: T,
    ) -> Result<Outcome<T>, Error> {
        self.ledger.execute(id, &(), async |_| Ok(result)).await
    }

    /// `"first"`, `"replay"` or the error's code.
    async fn order(&self, id: &RequestId, payload: &impl Serialize) -> &'static str {
        match self.ledger.execute(id, payload, async |_| Ok::<_, Error>(())).await {
            Ok(outcome) if outcome.replayed => "replay",
            Ok(_) => "first",
            Err(error) => error.code(),
        }
    }

    async fn state(&self, id: &RequestId) -> State {
        self.ledger.lookup(id).await.unwrap().state
    }
}
