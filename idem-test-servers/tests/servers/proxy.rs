//! The fault proxy, against a real server.

use std::time::{Duration, Instant};

use idem_test_servers::{Fault, Proxy, TestDatabase};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_postgres::Client;

use crate::{connect, eventually, value};

const ORDER: &str = "INSERT INTO orders DEFAULT VALUES";

struct Shop {
    proxy: Proxy,
    proxied: Client,
    direct: Client,
    _database: TestDatabase,
}

async fn shop() -> Shop {
    let database = TestDatabase::new().await;
    let direct = database.connect().await;
    direct.batch_execute("CREATE TABLE orders ()").await.unwrap();
    let proxy = Proxy::start(database.url()).await;
    let proxied = connect(proxy.url()).await.unwrap();
    Shop { proxy, proxied, direct, _database: database }
}

async fn orders(client: &Client) -> i64 {
    value(client, "SELECT count(*) FROM orders").await
}

async fn other_sessions(client: &Client) -> i64 {
    let count = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() \
                 AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    value(client, count).await
}

#[tokio::test]
async fn megabytes_pass_unchanged() {
    let shop = shop().await;
    let sent: Vec<u8> = (0..4_000_000_u32).map(|n| (n % 251) as u8).collect();
    let row = shop.proxied.query_one("SELECT $1::bytea", &[&sent]).await.unwrap();
    assert!(row.get::<_, &[u8]>(0) == sent);
}

#[tokio::test]
async fn pipelined_requests_are_one_round_trip_and_sequential_ones_are_one_each() {
    let shop = shop().await;
    let order = async || shop.proxied.batch_execute(ORDER).await.unwrap();
    let before = shop.proxy.round_trips();
    order().await;
    order().await;
    assert_eq!(shop.proxy.round_trips() - before, 2);

    shop.proxy.hold_replies_after(0);
    tokio::join!(order(), order(), order(), async {
        eventually("all three have run", async || orders(&shop.direct).await == 5).await;
        shop.proxy.release_replies();
    });
    assert_eq!(shop.proxy.round_trips() - before, 3);
}

#[tokio::test]
async fn a_held_reply_arrives_only_once_it_is_released() {
    let shop = shop().await;
    let before = shop.proxy.round_trips();
    shop.proxy.hold_replies_after(1);
    shop.proxied.batch_execute(ORDER).await.unwrap();

    let mut second = std::pin::pin!(shop.proxied.batch_execute(ORDER));
    tokio::select! {
        answer = &mut second => panic!("{answer:?}"),
        () = shop.proxy.reply_held() => {}
    }
    assert_eq!((orders(&shop.direct).await, shop.proxy.round_trips() - before), (2, 1));

    shop.proxy.release_replies();
    second.await.unwrap();
}

#[tokio::test]
async fn latency_delays_each_direction() {
    let (shop, latency) = (shop().await, Duration::from_millis(100));
    shop.proxy.set_latency(latency);
    let start = Instant::now();
    shop.proxied.batch_execute(ORDER).await.unwrap();
    assert!(start.elapsed() >= 2 * latency);
}

#[tokio::test]
async fn a_cut_loses_the_request_or_only_its_reply_and_fires_once() {
    for (fault, stored) in [(Fault::CutBefore, 0), (Fault::CutAfter, 1)] {
        let shop = shop().await;
        shop.proxy.arm(b"COMMIT", fault);
        shop.proxied.batch_execute(&format!("BEGIN; {ORDER}")).await.unwrap();
        assert_eq!(shop.proxy.fired(), 0);

        let error = shop.proxied.batch_execute("COMMIT").await.unwrap_err();

        assert!(error.as_db_error().is_none(), "{error:?}");
        assert_eq!(orders(&shop.direct).await, stored, "{fault:?}");
        let again = connect(shop.proxy.url()).await.unwrap();
        again.batch_execute("BEGIN; COMMIT").await.unwrap();
        assert_eq!(shop.proxy.fired(), 1);
    }
}

#[tokio::test]
async fn a_stall_is_silent_and_holds_both_ends_until_the_proxy_drops() {
    for (fault, stored) in [(Fault::StallBefore, 0), (Fault::StallAfter, 1)] {
        let Shop { proxy, proxied, direct, _database } = shop().await;
        proxy.arm(b"INSERT", fault);
        let request = tokio::spawn(async move { proxied.batch_execute(ORDER).await });
        eventually("the fault has fired", async || proxy.fired() == 1).await;
        eventually("the server has caught up", async || orders(&direct).await == stored).await;

        let other = connect(proxy.url()).await.unwrap();
        assert_eq!(other_sessions(&other).await, 2);
        assert!(!request.is_finished());

        drop(proxy);
        assert!(request.await.unwrap().is_err());
        eventually("the sessions have ended", async || other_sessions(&direct).await == 0).await;
        assert_eq!(orders(&direct).await, stored, "{fault:?}");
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
