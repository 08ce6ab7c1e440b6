//! Poolers that are hard to tell from the server, or that a driver stumbles over.

use idem_postgres::tokio_postgres::Config;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

/// Passes everything on, the server's process id included. As pgagroal does, it makes the first
/// connection with settings of its own, and later ones with the client's.
async fn pass_on_the_process_id(server: &str) -> String {
    let config: Config = server.parse().unwrap();
    let (user, database) = (config.get_user().unwrap(), config.get_dbname().unwrap());
    let mut own = Some(format!("\0\x03\0\0user\0{user}\0database\0{database}\0\0").into_bytes());
    let address = server.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = server.replace(&address, &listener.local_addr().unwrap().to_string());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut start_up = vec![0; client.read_u32().await.unwrap() as usize - 4];
            client.read_exact(&mut start_up).await.unwrap();
            let start_up = own.take().unwrap_or(start_up);
            let mut server = TcpStream::connect(&address).await.unwrap();
            server.write_u32(start_up.len() as u32 + 4).await.unwrap();
            server.write_all(&start_up).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    url
}

/// How many statements the ledger has named on the connection, and whether it has made it read-only.
async fn traces(client: &Client) -> (i64, String) {
    let sql = "SELECT count(*), current_setting('default_transaction_read_only')
        FROM pg_prepared_statements WHERE statement LIKE '%idem%'";
    let row = client.query_typed_one(sql, &[]).await.unwrap();
    (row.get(0), row.get(1))
}

#[tokio::test]
async fn a_pooler_that_passes_on_the_process_id_is_not_taken_for_the_server() {
    let shop = Shop::new().await;
    let ledger = ledger(&pass_on_the_process_id(shop.url()).await, 2);
    for (attempt, order) in [begin_order(&ledger, "K1").await, begin_order(&ledger, "K2").await] {
        assert_eq!(traces(&attempt).await, (0, "off".into()));
        attempt.commit(&order).await.unwrap();
    }
    assert_eq!(shop.rows().await, (2, 2));
}

#[tokio::test]
async fn a_statements_name_that_another_client_has_taken_fails_no_request() {
    let shop = Shop::new().await;
    let ledger = ledger(shop.url(), 1);
    // The driver counts its names from s0, across the process.
    let take_the_next = "DO $$ DECLARE last integer := (SELECT max(substr(name, 2)::integer) FROM pg_prepared_statements);
        BEGIN FOR n IN last + 1 .. last + 20000 LOOP EXECUTE format('PREPARE s%s AS SELECT', n); END LOOP; END $$";
    let client = ledger.store().pool().get().await.unwrap();
    client.execute(take_the_next, &[]).await.unwrap();
    drop(client);

    let (attempt, first) = begin_order(&ledger, "K1").await;
    assert_eq!(traces(&attempt).await, (0, "off".into()));
    attempt.commit(&first).await.unwrap();
    assert!(order(&ledger, "K1").await.unwrap().replayed);
    assert_eq!(shop.rows().await, (1, 1));
}

#[cfg(feature = "sqlx")]
#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn through_pgbouncer_the_manuals_settings_for_sqlx_return_an_enum() {
    use idem_test_servers::Pooler;
    use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

    let shop = Shop::new().await;
    shop.sql("CREATE TYPE status AS ENUM ('placed'); ALTER TABLE orders ADD status status DEFAULT 'placed'").await;
    // Before 1.21 it refuses this setting.
    let recent = Pooler::start_with(shop.url(), "max_prepared_statements = 200");
    let is_recent = recent.is_ok();
    let pooler = recent.unwrap_or_else(|_| Pooler::start(shop.url()));
    let options = pooler.url().parse::<PgConnectOptions>().unwrap().extra_float_digits(None);
    let options = if is_recent { options } else { options.statement_cache_capacity(0) };
    let pool = PgPoolOptions::new().max_connections(8).connect_lazy_with(options);
    let ledger =
        Ledger::new(idem_postgres::SqlxStore::new(pool)).with_wait(Duration::from_secs(30));

    let order = async |key: i32| {
        let insert =
            sqlx::query("INSERT INTO orders DEFAULT VALUES RETURNING status").persistent(is_recent);
        let handler = async |tx: &mut idem_core::Tx<idem_postgres::SqlxStore>| {
            insert.fetch_one(&mut **tx).await.map(drop).map_err(idem_postgres::store_error)
        };
        ledger.execute(&id(&key.to_string()), &5, handler).await
    };
    futures_util::future::try_join_all((0..64).map(order)).await.unwrap();
    assert_eq!(shop.rows().await, (64, 64));
}
