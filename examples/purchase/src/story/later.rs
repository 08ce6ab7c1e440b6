//! What K1 is told when it turns up long after its order was made.

use anyhow::{Context, Result};
use example_support::{Sql, Store, answer};
use idem::RequestId;

use super::Story;
use crate::{OrderId, create_order, request_id};

const THIS_ROW: &str = "account = $1 AND user_id = $2 AND operation = $3 AND key = $4";

impl<S: Store> Story<S> {
    /// A replay is the answer as it was given. The order's present state is another read.
    pub async fn cancelled(&mut self) -> Result<()> {
        self.table.scene("A delayed retry does not bring a cancelled order back");
        let (k1, store) = (request_id(&self.a7, "K1")?, self.ledger.store().clone());
        let made: OrderId = self.ledger.lookup(&k1).await?.value()?.context("K1 has no result")?;
        let cancel = "UPDATE example_orders SET state = 'cancelled' WHERE id = $1";
        store.run(cancel, &[&made.0]).await?;
        self.record(&k1, &format!("{made} cancelled"), "-").await?;

        let replay = create_order(&self.ledger, &k1, &self.first_order).await?;
        let read = "SELECT state FROM example_orders WHERE id = $1";
        let mut states = store.rows::<(String,)>(read, &[&replay.value.0]).await?;
        let (state,) = states.pop().context("the order is gone")?;
        self.record(&k1, "delayed", &format!("{}, now {state}", answer(Ok(replay), "created")?))
            .await
    }

    pub async fn past_the_window(&mut self) -> Result<()> {
        self.table.scene("Past the window the key is refused, and points to its order");
        let k1 = request_id(&self.a7, "K1")?;
        // Stands in for a month's wait.
        self.edit_row(&k1, "UPDATE idem_requests SET expires_at = created_at").await?;
        self.resend_k1("a month later").await
    }

    pub async fn second_guard(&mut self) -> Result<()> {
        self.table.scene("A unique business reference holds even if the key is deleted by hand");
        self.delete_by_hand(&request_id(&self.a7, "K1")?).await?;
        self.resend_k1("again").await
    }

    pub async fn delete_by_hand(&mut self, id: &RequestId) -> Result<()> {
        self.edit_row(id, "DELETE FROM idem_requests").await?;
        self.record(id, "its row deleted", "-").await
    }

    async fn edit_row(&self, id: &RequestId, statement: &str) -> Result<()> {
        let sql = format!("{statement} WHERE {THIS_ROW}");
        self.ledger
            .store()
            .run(&sql, &[&id.account(), &id.user(), &id.operation(), &id.key()])
            .await
    }
}
