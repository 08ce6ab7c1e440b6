//! Starting and stopping.

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::database::Database;
use crate::process::{ORDER, Shop, command};

crate::on_both! {
    shops_that_start_together_all_serve_and_stop_cleanly_on_a_signal,
    table_of_another_shape_is_refused_at_the_start,
}

async fn stop(mut shop: Shop, signal: &str) {
    let kill = format!("kill -{signal} {}", shop.process.id().unwrap());
    assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
    assert!(shop.process.wait().await.unwrap().success());
}

async fn shops_that_start_together_all_serve_and_stop_cleanly_on_a_signal(database: Database) {
    let shops =
        join_all([(); 6].map(|()| Shop::start(&database, &["--keep-results", "1day"]))).await;
    for (shop, signal) in shops.into_iter().zip(["INT", "TERM"].iter().cycle()) {
        assert_eq!(shop.order("A7", "K1", ORDER).await.status, 201);
        stop(shop, signal).await;
    }
    assert_eq!(database.count("orders").await, 1);
}

#[tokio::test]
async fn stalled_client_cannot_keep_the_shop_from_stopping() {
    let database = Database::sqlite().await;
    let shop = Shop::start(&database, &[]).await;
    let mut stalled = TcpStream::connect(shop.url.trim_start_matches("http://")).await.unwrap();
    stalled.write_all(b"POST /orders HTTP/1.1\r\n").await.unwrap();
    assert_eq!(shop.order("A7", "K1", ORDER).await.status, 201);
    tokio::time::timeout(std::time::Duration::from_secs(60), stop(shop, "TERM")).await.unwrap();
}

pub async fn refusal(arguments: &[&str]) -> String {
    let output =
        command().args(["--listen", "127.0.0.1:0"]).args(arguments).output().await.unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    String::from_utf8(output.stderr).unwrap()
}

async fn table_of_another_shape_is_refused_at_the_start(database: Database) {
    database.run("CREATE TABLE orders (number int)").await;
    let said = refusal(&["--database", &database.argument()]).await;
    assert!(said.contains("`orders` is not this shop's"), "{said}");
}

#[tokio::test]
pub async fn refusals_name_their_cause_and_never_a_password() {
    let (sqlite, postgres) = (Database::sqlite().await, Database::postgres().await);
    let server = url::Url::parse(&postgres.argument()).unwrap();
    let at = format!("{}:{}", server.host_str().unwrap(), server.port().unwrap_or(5432));
    for (database, cause) in [
        (format!("postgres://nobody:hunter2@{at}/shop"), "cannot open PostgreSQL"),
        (format!("postgres://nobody:a@hunter2@{at}/shop"), "%40"),
        (format!("postgres://nobody@{at}/shop&password=hunter2"), "%26"),
        (format!("postgres://nobody@{at}/shop?password=a&hunter2=b"), "%26"),
        (format!("postgress://nobody:hunter2@{at}/shop"), "neither"),
        ("host=127.0.0.1 password = hunter2".into(), "neither"),
    ] {
        let said = refusal(&["--database", &database]).await;
        assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
    for (more, cause) in [
        (&["--warehouse", &format!("ftp://a:hunter2@{at}")][..], "http://"),
        (&["--warehouse", "http://a:hunter2@"], "not a URL"),
        (&[&format!("postgres://a:hunter2@{at}")], "unexpected argument"),
        (&["password = hunter2"], "unexpected argument"),
        (&["--listen", &format!("postgres://a:hunter2@{at}")], "--listen"),
        (&["--keep-results", "soon"], "--keep-results"),
    ] {
        let said = refusal(&[&["--database", &sqlite.argument()], more].concat()).await;
        assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
}
