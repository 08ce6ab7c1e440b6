//! The console under any path, in either framework or in none.

use actix_web::dev::Service;
use actix_web::{App, HttpMessage, HttpServer, web};
use idem::console::{Operator, Role};

use crate::access::has_its_headers;
use crate::desk::{Desk, console};
use crate::site::{Page, Site};

/// With and without a slash at the end of its path.
async fn works(site: &Site) {
    let bare = site.url.as_str().trim_end_matches('/');
    for (number, url) in [bare.to_owned(), format!("{bare}/")].iter().enumerate() {
        let site = Site::at(url);
        has_its_headers(site.get("nobody", "").await.says(401, &[]));
        has_its_headers(site.open("").await.says(200, &["Backlog by age"]));
        let found = site.open("?page=search&q=A7").await;
        site.open(found.headers["location"].to_str().unwrap()).await.says(200, &["Timeline"]);

        let key = format!("{}-{number}", site.url.path().len());
        let form = site
            .open(&format!("?page=act&do=void&account=A7&operation=pay&key={key}"))
            .await
            .form();
        Page::of(site.posting("operator", &form).header("origin", "http://127.0.0.1:1"))
            .await
            .says(403, &[]);
        site.send(&form).await.says(200, &["The key is voided"]);
    }
}

#[tokio::test]
async fn it_mounts_anywhere_in_axum() {
    let desk = Desk::on_sqlite().await;
    for path in ["", "/ledger", "/admin/tools/ledger"] {
        works(&Site::on_axum(console(&desk.ledger), path).await).await;
    }
    assert_eq!(desk.record().await, ["void 1"; 6]);
}

#[tokio::test]
async fn it_mounts_anywhere_in_actix_web() {
    let desk = Desk::on_sqlite().await;
    let console = console(&desk.ledger);
    let app = move || {
        let signed_in =
            web::scope("/signed-in").service(console.clone()).wrap_fn(|request, next| {
                request.extensions_mut().insert(Operator::new("from middleware", Role::Viewer));
                next.call(request)
            });
        let nested =
            web::scope("/admin/tools").service(web::scope("/ledger").service(console.clone()));
        App::new().service(signed_in).service(nested).service(console.clone())
    };
    let server = HttpServer::new(app).workers(1).disable_signals().bind("127.0.0.1:0").unwrap();
    let (address, server) = (server.addrs()[0], server.run());
    let handle = server.handle();
    tokio::spawn(server);

    for path in ["", "/admin/tools/ledger"] {
        works(&Site::at(&format!("http://{address}{path}"))).await;
    }
    let page = Site::at(&format!("http://{address}/signed-in")).get("nobody", "").await;
    assert!(page.says(200, &[]).html.contains("from middleware"));
    assert_eq!(desk.record().await, ["void 1"; 4]);
    handle.stop(false).await;
}

#[tokio::test]
async fn it_answers_with_no_framework_and_refuses_a_huge_form() {
    let desk = Desk::on_sqlite().await;
    let console = console(&desk.ledger);
    for (padding, status) in [(1 << 20, 413), (0, 200)] {
        let request = http::Request::post("/x?page=act&do=void&account=A7&operation=pay&key=K9");
        let body = format!("once=1&why=ticket+12&padding={}", "x".repeat(padding));
        let request = request.header("cookie", "role=support").body(body.into_bytes()).unwrap();
        assert_eq!(console.respond(request).await.status(), status);
    }
    assert_eq!(desk.record().await, ["void 1"]);
}
