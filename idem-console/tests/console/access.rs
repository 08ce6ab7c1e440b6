//! Who may see and do what, and from where.

use reqwest::Method;

use crate::desk::{CONTENTS, Desk, Store};
use crate::site::Page;

crate::on_both!(
    a_viewer_sees_no_contents_and_no_get_changes_anything,
    each_action_needs_its_role,
    a_form_from_another_origin_is_refused,
);

const VOID: &str = "?page=act&do=void&account=A7&operation=create_order&key=K9";

async fn a_viewer_sees_no_contents_and_no_get_changes_anything(desk: Desk<impl Store>) {
    let before = desk.snapshot().await;
    let all = desk.site.crawl("operator").await;
    for content in CONTENTS {
        assert!(all.values().any(|page| page.html.contains(content)), "no page has {content}");
    }
    for (link, page) in &all {
        has_its_headers(page);
        let foreign = page.values(" href=\"").chain(page.values(" src=\""));
        for url in foreign.filter(|url| !url.starts_with(['?', '#'])) {
            assert!(url.starts_with("data:image/svg"), "{link} points to {url}");
        }
        assert!(!page.html.contains("<script") && !page.html.contains(" style="), "{link}");

        let page = desk.site.get("viewer", link).await;
        assert_eq!(page.status, if link.starts_with("?page=act&") { 403 } else { 200 }, "{link}");
        for hidden in CONTENTS.iter().chain(&[
            "unknown depot",
            "card is closed",
            "connection refused",
            "page=act&",
        ]) {
            assert!(!page.html.contains(hidden), "a viewer sees {hidden} at {link}");
        }
    }
    let with_fields = format!("{VOID}&why=none&once=1");
    assert_eq!(desk.site.open(&with_fields).await.status, 200);
    assert_eq!(desk.snapshot().await, before);

    let refund = desk.site.get("support", "?page=request&account=A7&operation=refund&key=R1").await;
    assert!(!refund.says(200, &CONTENTS[2..5]).html.contains("page=act&"));
}

pub fn has_its_headers(page: &Page) {
    assert_eq!(page.headers["cache-control"], "no-store");
    assert_eq!(page.headers["x-content-type-options"], "nosniff");
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    for part in ["default-src 'none'", "frame-ancestors 'none'", "form-action 'self'"] {
        assert!(policy.contains(part) && !policy.contains("unsafe"), "{policy}");
    }
}

async fn each_action_needs_its_role(desk: Desk<impl Store>) {
    let (site, before) = (&desk.site, desk.snapshot().await);
    let stranger = site.get("nobody", "?page=account&account=A7").await;
    has_its_headers(stranger.says(401, &["not signed in"]));
    assert!(!stranger.text().contains("K1"));

    let (job, [message, _]) =
        ("account=A7&operation=refund&key=R1", desk.messages("A7", "K1").await);
    let on_job = ["happened", "did_not_happen", "resume", "fail", "cancel"]
        .map(|verb| format!("{verb}&{job}"));
    let on_message = ["retry", "skip"].map(|verb| format!("{verb}&id={message}"));
    let in_bulk = ["retry_all", "skip_all", "resume_all", "erase_account"]
        .map(|verb| format!("{verb}&account=B2"));
    let on_order = ["erase&account=A7&operation=create_order&key=K1".to_owned()];
    for action in on_job.iter().chain(&on_order).chain(&on_message).chain(&in_bulk) {
        let form = site.open(&format!("?page=act&do={action}")).await.form().with("result", "1");
        for (role, status) in [("nobody", 401), ("viewer", 403), ("support", 403)] {
            assert_eq!(site.post(role, &form).await.status, status, "{role}: {action}");
        }
    }
    let void = site.get("support", VOID).await.form();
    assert_eq!(site.post("viewer", &void).await.status, 403);
    assert_eq!(desk.snapshot().await, before);
    site.post("support", &void).await.says(200, &["The key is voided"]);
}

async fn a_form_from_another_origin_is_refused(desk: Desk<impl Store>) {
    let (site, before) = (&desk.site, desk.snapshot().await);
    let form = site.open(VOID).await.form();
    let other_port = format!("http://127.0.0.1:{}", site.url.port().unwrap() - 1);
    for (name, value) in [
        ("origin", "https://elsewhere.example"),
        ("origin", &other_port),
        ("origin", "http://127.0.0.1"),
        ("origin", "null"),
        ("referer", &other_port),
        ("sec-fetch-site", "same-site"),
        ("sec-fetch-site", "cross-site"),
    ] {
        let page = Page::of(site.posting("operator", &form).header(name, value)).await;
        has_its_headers(page.says(403, &["another site"]));
    }
    let put = Page::of(site.request(Method::PUT, "operator", VOID)).await;
    assert_eq!(put.says(405, &[]).headers["allow"], "GET, HEAD, POST");
    assert_eq!(desk.snapshot().await, before);

    // A proxy has rewritten `Host`, and the browser knows better.
    let proxied = site.posting("operator", &form).header("origin", "https://admin.example");
    Page::of(proxied.header("sec-fetch-site", "same-origin")).await.says(200, &["voided"]);
}
