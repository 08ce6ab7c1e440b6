//! The fault proxy, against a real server.

use std::time::{Duration, Instant};

use idem_test_servers::{Fault, Proxy, until};
use idem_test_shop::postgres::{INSERT_ORDER, ORDERS, Shop};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_postgres::Client;

use crate::{connect, value};

/// A shop with orders and no ledger, a proxy in front of it, and a connection through that.
async fn behind_a_proxy() -> (Shop, Proxy, Client) {
    let shop = Shop::empty().await;
    shop.sql(ORDERS).await;
    let proxy = Proxy::start(shop.url()).await;
    let proxied = connect(proxy.url()).await.unwrap();
    (shop, proxy, proxied)
}

async fn other_sessions(client: &Client) -> i64 {
    let count = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() \
                 AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    value(client, count).await
}

#[tokio::test]
async fn megabytes_pass_unchanged() {
    let (_shop, _proxy, proxied) = behind_a_proxy().await;
    let sent: Vec<u8> = (0..4_000_000_u32).map(|n| (n % 251) as u8).collect();
    let row = proxied.query_one("SELECT $1::bytea", &[&sent]).await.unwrap();
    assert!(row.get::<_, &[u8]>(0) == sent);
}

#[tokio::test]
async fn pipelined_requests_are_one_round_trip_and_sequential_ones_are_one_each() {
    let (shop, proxy, proxied) = behind_a_proxy().await;
    let order = async || proxied.batch_execute(INSERT_ORDER).await.unwrap();
    let before = proxy.round_trips();
    order().await;
    order().await;
    assert_eq!(proxy.round_trips() - before, 2);

    proxy.pause_replies_after(0);
    tokio::join!(order(), order(), order(), async {
        until("all three have run", async || shop.count("orders").await == 5).await;
        proxy.release_replies();
    });
    assert_eq!(proxy.round_trips() - before, 3);
}

#[tokio::test]
async fn a_paused_reply_arrives_only_once_it_is_released() {
    let (shop, proxy, proxied) = behind_a_proxy().await;
    let before = proxy.round_trips();
    proxy.pause_replies_after(1);
    proxied.batch_execute(INSERT_ORDER).await.unwrap();

    let mut second = std::pin::pin!(proxied.batch_execute(INSERT_ORDER));
    tokio::select! {
        answer = &mut second => panic!("{answer:?}"),
        () = proxy.reply_paused() => {}
    }
    assert_eq!((shop.count("orders").await, proxy.round_trips() - before), (2, 1));

    proxy.release_replies();
    second.await.unwrap();
}

#[tokio::test]
async fn latency_delays_each_direction() {
    let (_shop, proxy, proxied) = behind_a_proxy().await;
    let latency = Duration::from_millis(100);
    proxy.set_latency(latency);
    let start = Instant::now();
    proxied.batch_execute(INSERT_ORDER).await.unwrap();
    assert!(start.elapsed() >= 2 * latency);
}

#[tokio::test]
async fn a_cut_loses_the_request_or_only_its_reply_and_fires_once() {
    for (fault, stored) in [(Fault::CutBefore, 0), (Fault::CutAfter, 1)] {
        let (shop, proxy, proxied) = behind_a_proxy().await;
        proxy.arm(b"COMMIT", fault);
        proxied.batch_execute(&format!("BEGIN; {INSERT_ORDER}")).await.unwrap();
        assert_eq!(proxy.fired(), 0);

        let error = proxied.batch_execute("COMMIT").await.unwrap_err();

        assert!(error.as_db_error().is_none(), "{error:?}");
        assert_eq!(shop.count("orders").await, stored, "{fault:?}");
        let again = connect(proxy.url()).await.unwrap();
        again.batch_execute("BEGIN; COMMIT").await.unwrap();
        assert_eq!(proxy.fired(), 1);
    }
}

#[tokio::test]
async fn a_stall_is_silent_and_keeps_both_ends_open_until_the_proxy_drops() {
    for (fault, stored) in [(Fault::StallBefore, 0), (Fault::StallAfter, 1)] {
        let (shop, proxy, proxied) = behind_a_proxy().await;
        proxy.arm(b"INSERT", fault);
        let request = tokio::spawn(async move { proxied.batch_execute(INSERT_ORDER).await });
        until("the fault has fired", async || proxy.fired() == 1).await;
        until("the server has caught up", async || shop.count("orders").await == stored).await;

        let other = connect(proxy.url()).await.unwrap();
        assert_eq!(other_sessions(&other).await, 2);
        assert!(!request.is_finished());

        drop(proxy);
        assert!(request.await.unwrap().is_err());
        until("the sessions have ended", async || other_sessions(&shop.raw).await == 0).await;
        assert_eq!(shop.count("orders").await, stored, "{fault:?}");
    }
}

#[tokio::test]
async fn a_needle_split_over_two_chunks_fires_on_the_second() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::start(&format!("postgres://{}", listener.local_addr().unwrap())).await;
    proxy.arm(b"COMMIT", Fault::CutBefore);
    let address = proxy.url().strip_prefix("postgres://").unwrap();
    let mut client = TcpStream::connect(address).await.unwrap();
    let (mut server, _) = listener.accept().await.unwrap();

    client.write_all(b"COM").await.unwrap();
    server.read_exact(&mut [0; 3]).await.unwrap();
    client.write_all(b"MIT").await.unwrap();

    assert_eq!(server.read(&mut [0; 3]).await.unwrap(), 0);
    assert_eq!(proxy.fired(), 1);
}
