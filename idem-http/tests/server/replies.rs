//! Files, headers and refusals are stored and replayed.

use idem_core::{Error, Ledger, Scope};
use idem_http::{Idempotency, Problem, Reply, StatusCode};
use idem_sqlite::SqliteStore;
use idem_test_shop::id;
use serde_json::json;

use crate::backend::Backend;
use crate::client::{keyed, order, request};
use crate::server::{Script, Server};

crate::on_both! {
    file_replays_byte_for_byte_with_its_headers,
    declined_transfer_replays_and_credits_nobody,
}

async fn file_replays_byte_for_byte_with_its_headers<S: Backend>() {
    let server = Server::<S>::start().await;
    let every_byte = Vec::from_iter(0..=255);
    for (key, media_type, body) in [
        ("csv", "text/csv; charset=utf-8", "sku,\"é\"\r\n".as_bytes()),
        ("binary", "application/pdf", &every_byte),
        ("empty", "text/csv", b""),
    ] {
        let reply = Reply::bytes(StatusCode::OK, media_type, body)
            .and_then(|it| it.with_header("Content-Disposition", "attachment; filename=\"é\""))
            .and_then(|it| it.with_header("Link", "</b>")?.with_header("link", "</a>"))
            .and_then(|it| it.with_location("/old").with_header("Location", "/new"));
        server.script(Script::Return(Ok(reply.unwrap())));
        let first = server.send(&order(key)).await;
        assert_eq!((first.status, &*first.bytes), (200, body));
        assert_eq!(first.all("content-type"), [media_type]);
        assert_eq!(first.all("content-disposition"), ["attachment; filename=\"é\""]);
        assert_eq!(first.all("link"), ["</b>", "</a>"]);
        assert_eq!(first.all("location"), ["/new"]);
        assert_eq!(first.all("cache-control"), ["no-store"]);
        server.send(&order(key)).await.assert_replay_of(&first);

        let found = server.send(&request(&format!("GET /requests?key={key}"), "", "")).await.json();
        assert_eq!(found["reply"]["media_type"], media_type);
        assert_eq!(found["reply"]["base64"] == true, key == "binary");
    }
    assert_eq!(server.rows().await, (3, 3));
}

async fn declined_transfer_replays_and_credits_nobody<S: Backend>() {
    let server = Server::<S>::start().await;
    for (cents, status, made) in [("500", 402, 0), ("5", 201, 1)] {
        let transfer = keyed("POST /transfers", cents, cents);
        let first = server.send(&transfer).await;
        assert_eq!((first.status, first.is_replay()), (status, false));
        server.send(&transfer).await.assert_replay_of(&first);

        let found = server.app.ledger.lookup(&id(cents)).await.unwrap();
        assert_eq!((found.follow_ups.len() as i64, found.reference.is_some()), (made, made == 1));
        assert_eq!(server.rows().await, (made, made + 1));
    }
}

#[test]
fn headers_that_must_not_replay_are_refused() {
    let reply = Reply::ok(&1).unwrap();
    let refusal = |name: &str, value: &str| match reply.clone().with_header(name, value) {
        Err(Error::Unstorable { reason, .. }) => reason,
        other => panic!("{name}: {other:?}"),
    };
    assert!(refusal("SET-cookie", "a=1").contains("cookie"));
    for name in ["Connection", "Keep-Alive", "TE", "Trailer", "Transfer-Encoding", "Upgrade"] {
        assert!(refusal(name, "1").contains("hop-by-hop"));
    }
    for name in ["Cache-Control", "Content-Length", "Content-Type", "Date", "Idempotent-Replayed"] {
        assert!(refusal(name, "1").contains(name));
    }
    for name in ["", "Set-Cookie ", "A\r\nB", "A:"] {
        assert!(refusal(name, "1").contains("name"));
    }
    for value in ["a\r\nSet-Cookie: b", "a\n", "\r", "a\0", "a\u{85}b", "a\u{2028}b"] {
        assert!(refusal("Link", value).contains("line break"));
    }
    let with = |count| (0..count).try_fold(reply.clone(), |it, _| it.with_header("Link", "a"));
    assert!(with(64).is_ok() && with(65).is_err());

    for media_type in ["", "csv", "text/", "text/csv\r\nSet-Cookie: a"] {
        assert!(Reply::bytes(StatusCode::OK, media_type, "").is_err(), "{media_type}");
    }
    assert!(Reply::bytes(StatusCode::CONTINUE, "text/csv", "").is_err());
}

#[test]
fn json_reply_is_stored_with_three_members() {
    let stored = serde_json::to_string(&Reply::created(&json!([1])).unwrap()).unwrap();
    assert_eq!(stored, r#"{"status":201,"location":null,"body":"[1]"}"#);
}

#[tokio::test]
async fn body_that_is_not_text_is_never_altered_to_fit_a_string() {
    let (store, _shop) = SqliteStore::shop().await;
    let (ledger, key) = (Ledger::new(store), Idempotency::fresh());
    let answer = async |operation: &str, body: &[u8]| {
        let answer = key.execute(&ledger, Scope::account("A7"), operation, &(), async |_| {
            Ok::<_, Problem>(Reply::bytes(StatusCode::OK, "text/csv", body)?)
        });
        answer.await.unwrap()
    };
    assert_eq!(http::Response::<String>::from(answer("text", b"a\0").await).body(), "a\0");
    let refused = http::Response::<String>::from(answer("binary", b"\xFF").await);
    assert!(refused.status() == 500 && refused.body().contains("unreadable_result"));
    assert_eq!(answer("binary", b"\xFF").await.into_bytes().body(), b"\xFF");
}

#[test]
fn reply_gives_its_status_and_the_bytes_that_are_sent() {
    let file = Reply::bytes(StatusCode::OK, "image/png", [0, 255]).unwrap();
    assert_eq!((file.status(), file.body()), (StatusCode::OK, vec![0, 255]));
    let order = Reply::created(&[17]).unwrap();
    assert_eq!((order.status(), order.body()), (StatusCode::CREATED, b"[17]".into()));
}
