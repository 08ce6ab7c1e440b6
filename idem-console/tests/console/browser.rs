//! The main tasks, done with clicks and keys in a real browser.
//!
//! With `IDEM_SCREENSHOTS` set to a folder, it also saves pictures of the pages there.

use serde_json::json;

use crate::chromium::{Chromium, ENTER};
use crate::desk::Desk;

/// Waits for the page, and checks that it fits a phone.
async fn look(browser: &Chromium, name: &str, words: &str) {
    browser.sees(words).await;
    let folder = std::env::var_os("IDEM_SCREENSHOTS").map(std::path::PathBuf::from);
    for (kind, width, scheme) in
        [("phone", 375, "light"), ("dark", 1200, "dark"), ("light", 1200, "light")]
    {
        if kind == "dark" && folder.is_none() {
            continue;
        }
        browser.screen(width, scheme).await;
        if let Some(folder) = &folder {
            std::fs::write(folder.join(format!("{name}-{kind}.png")), browser.screenshot().await)
                .unwrap();
        }
        let fits = browser.eval("document.documentElement.scrollWidth <= innerWidth").await;
        assert_eq!(fits, true, "{name} is wider than {width} pixels");
    }
}

async fn confirm(browser: &Chromium, outcome: &str) {
    browser.fill("why", &format!("ticket 12{ENTER}")).await;
    browser.sees(outcome).await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn the_main_tasks_are_done_in_a_browser() {
    let (desk, browser) = (Desk::on_sqlite().await, &Chromium::start().await);
    let url = desk.site.url.as_str();
    browser
        .devtools("Network.setCookie", json!({ "name": "role", "value": "operator", "url": url }))
        .await;
    browser.go(url).await;
    look(browser, "overview", "Backlog by age").await;
    let background = "getComputedStyle(document.body).backgroundColor";
    assert_eq!(browser.eval(background).await, "rgb(245, 246, 248)", "the policy blocks the style");
    browser.screen(1200, "dark").await;
    assert_eq!(browser.eval(background).await, "rgb(16, 19, 25)");

    // Was I charged twice, and why is my refund held?
    browser.fill("q", &format!("A7{ENTER}")).await;
    look(browser, "account", "Same payload").await;
    browser.click("refund R1").await;
    look(browser, "request", "Ask the provider").await;
    browser.click("It happened").await;
    browser.fill("result", "\"re_81\"").await;
    look(browser, "resolve", "If you are wrong").await;
    confirm(browser, "Your decision is recorded").await;
    desk.work().await;
    browser.click("Back to the request").await;
    look(browser, "resolved", "re_81").await;

    // The warehouse is back.
    browser.click("Stuck").await;
    look(browser, "stuck", "The head of each stuck line").await;
    browser.click("Retry topic").await;
    confirm(browser, "Made 3 follow-ups due").await;
    assert_eq!(desk.deliver(true).await, 6);
    let [message, _] = desk.messages("A7", "K1").await;
    browser.fill("q", &format!("{message}{ENTER}")).await;
    look(browser, "follow-up", "Retried by").await;

    // An order that never arrived must not arrive later.
    browser.fill("q", &format!("A7 K9{ENTER}")).await;
    look(browser, "search", "Nothing found").await;
    browser.fill("operation", &format!("create_order{ENTER}")).await;
    browser.click("Void this key").await;
    confirm(browser, "The key is voided").await;

    // A customer leaves, with messages queued.
    desk.order("B2", &idem::new_key(), 1).await;
    desk.order(&"Mill".repeat(60), &"K".repeat(80), 1).await;
    desk.deliver(false).await;
    browser.click("Follow-ups").await;
    look(browser, "long-names", "MillMill").await;
    browser.fill("q", &format!("B2{ENTER}")).await;
    browser.click("Erase").await;
    browser.click("Also drop").await;
    look(browser, "erase", "2 follow-ups").await;
    confirm(browser, "were dropped: 2").await;
    browser.click("See the record").await;
    look(browser, "actions", "Who changed what").await;

    assert_eq!(
        desk.record().await,
        ["happened 1", "retry 3", "void 1", "erase_including_unsettled 5"]
    );
    assert_eq!(browser.call("/se/log", json!({ "type": "browser" })).await, json!([]));
    browser.quit().await;
}
