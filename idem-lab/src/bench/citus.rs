//! The three ways on the Citus cluster that the environment names.

use anyhow::Result;
use idem_postgres::PostgresStore;
use idem_test_servers::CitusSchema;

use super::order::{ACCOUNT, Shop};
use super::report::Measured;
use super::rounds::Effort;
use super::work::Plain;
use super::{postgres, versus};

pub async fn measure(effort: Effort) -> Result<Measured> {
    let schema = CitusSchema::new().await?;
    let store = PostgresStore::new(postgres::pool(schema.url())?);
    store.migrate_separate().await?;
    store.run(postgres::SCHEMA).await?;
    let distribute = format!(
        r#"ALTER TABLE orders ADD account text COLLATE "C" DEFAULT '{ACCOUNT}',
            DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (account, id);
        SELECT create_distributed_table('orders', 'account'), create_distributed_table('receipts', 'account')"#
    );
    store.run(&distribute).await?;
    store.distribute("orders").await?;
    versus::three_ways(postgres::ways::<Plain>(schema.url())?, 8, effort).await
}
