//! What only a database server needs: TLS, and limits on waiting for it.

use idem_test_servers::{Cluster, Fault, Proxy, TlsCluster};
use reqwest::Method;

use crate::database::Database;
use crate::process::{ORDER, Shop, command};

#[tokio::test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
async fn tls_is_used_and_a_server_that_fails_its_checks_is_refused() {
    let (server, plain) = (TlsCluster::start(&[]).await.unwrap(), Cluster::start(&[]).unwrap());
    let full =
        |root| format!("sslmode=verify-full&sslrootcert={}/{root}", server.roots().display());

    let shop = Shop::run_on(&mut command(), &server.url("localhost", &full("right.crt"))).await;
    assert_eq!(shop.order("A7", "K1", ORDER).await.status, 201);
    assert!(shop.order("A7", "K1", ORDER).await.is_replay());
    let sql = "SELECT bool_and(ssl), (SELECT count(*) FROM orders) FROM pg_stat_ssl
        WHERE pid <> pg_backend_pid()";
    let row = server.client.query_one(sql, &[]).await.unwrap();
    assert_eq!((row.get(0), row.get(1)), (true, 1_i64));

    for (url, cause) in [
        (server.url("localhost", &full("wrong.crt")), "UnknownIssuer"),
        (server.url("127.0.0.1", &full("right.crt")), "not valid for name"),
        (format!("{}?{}", plain.url(), full("right.crt")), "does not support TLS"),
    ] {
        let said = crate::command_line::refusal(&["--database", &url]).await;
        let url = url::Url::parse(&url).unwrap();
        assert!(said.contains(cause) && !said.contains(url.password().unwrap()), "{said}");
    }
}

#[tokio::test]
async fn read_and_cancel_give_up_on_a_locked_table() {
    let database = Database::postgres().await;
    let shop = Shop::start(&database, &[]).await;
    assert_eq!(shop.order("A7", "K1", ORDER).await.status, 201);

    database.run("BEGIN; LOCK orders").await;
    let cancel = || shop.ask("A7", Method::POST, "/orders/1/cancel");
    let both = async { tokio::join!(shop.ask("A7", Method::GET, "/orders/1"), cancel()) };
    let answers = tokio::time::timeout(std::time::Duration::from_secs(120), both).await.unwrap();
    assert_eq!((answers.0.status, answers.1.status), (503, 503), "{answers:?}");
    database.run("ROLLBACK").await;

    assert_eq!(database.count("orders WHERE status = 'placed'").await, 1);
    assert_eq!(cancel().await.status, 200);
    assert_eq!(database.count("orders WHERE status = 'cancelled'").await, 1);
}

#[tokio::test]
async fn a_silent_connection_is_given_up_on_and_replaced() {
    let database = Database::postgres().await;
    let proxy = Proxy::start(&database.argument()).await;
    let shop = Shop::run_on(&mut command(), proxy.url()).await;
    assert_eq!(shop.order("A7", "K1", ORDER).await.status, 201);

    proxy.arm(b"UPDATE orders", Fault::StallAfter);
    let cancel = || shop.ask("A7", Method::POST, "/orders/1/cancel");
    let answer = tokio::time::timeout(std::time::Duration::from_secs(120), cancel()).await.unwrap();
    assert_eq!((answer.status, proxy.fired()), (503, 1));
    assert_eq!(cancel().await.status, 200);
    assert_eq!(database.count("orders WHERE status = 'cancelled'").await, 1);
}
