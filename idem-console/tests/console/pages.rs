//! What the pages say.

use idem::{JobError, RequestId, Scope, State};
use idem_test_shop::id_of;

use crate::desk::{Desk, Store};

crate::on_both!(
    the_pages_answer_what_support_is_asked,
    the_search_box_takes_an_account_a_key_a_reference_or_a_message_id,
    stored_text_stays_text_and_a_large_result_is_cut,
    long_lists_are_paged_and_large_previews_are_counted_on_request,
);

async fn the_pages_answer_what_support_is_asked(desk: Desk<impl Store>) {
    let site = &desk.site;
    site.open("?").await.says(
        200,
        &[
            "3 Stuck follow-ups 2 Held jobs",
            "A call is in doubt refund R1",
            "Out of attempts refund R2",
            "warehouse 503 Service Unavailable 2 0 all A7",
            "warehouse 422: unknown depot 0 1 all B2",
            "&lt; 1 min 1 min+ 2 10 min+ 1 1 h+ 24 h+",
        ],
    );
    site.open("?page=account&account=A7").await.says(
        200,
        &[
            "create_order K2 Same payload as K1 Completed order/1042",
            "create_order K1 Same payload as K2",
        ],
    );
    site.open("?page=request&account=A7&operation=refund&key=R1").await.says(
        200,
        &[
            "Why: A call is in doubt · the provider did not answer",
            "Ask the provider whether the last step happened",
            "Step pay_back In doubt 25 min old",
            "4250",
            "approval_77",
        ],
    );
    site.open("?page=stuck")
        .await
        .says(200, &["1 waiting", "Stopped by its code refund R3 Failed"]);
    assert_eq!(site.open("?").await.text().matches("Retry topic").count(), 1);
    for (link, phrases) in [
        (
            "request&account=B2&operation=refund&key=R3",
            &["Job refund Failed", "It is not kept once", "Not kept once"][..],
        ),
        ("jobs&account=C3", &["No held job matches"]),
        ("follow_ups&account=C3", &["No unsettled follow-up matches"]),
        ("actions&account=A7", &["a whole topic, are left out"]),
    ] {
        site.open(&format!("?page={link}")).await.says(200, phrases);
    }
    let lost = site.open("?page=search&q=order/9").await;
    assert!(!lost.html.contains(r#"name="account" value="order"#));
    let failed = site.open("?page=jobs&state=failed&operation=refund").await;
    assert!(!failed.says(200, &["R3"]).text().contains("R2"));
    let theirs = site.open("?page=follow_ups&account=B2").await;
    assert!(!theirs.says(200, &["warehouse Dead", "mail Waiting in line"]).text().contains("A7"));
    let [_, mail] = desk.messages("A7", "K1").await;
    let behind = site.open(&format!("?page=follow_up&id={mail}")).await;
    behind.says(200, &["The head of its line", "warehouse Failing"]);

    desk.order("A7", "K4", 1).await;
    desk.pass(5 * crate::desk::MINUTE).await;
    site.open("?")
        .await
        .says(200, &["warehouse has stalled. It has 1 follow-up due, the oldest for 5 min"]);

    for (link, status) in [
        ("?page=nothing", 404),
        ("?page=act&do=nothing", 404),
        ("?page=follow_up&id=nothing", 404),
        ("?page=request&account=A7", 400),
        ("?page=account", 400),
        ("?page=account&account=%00%ff", 400),
        ("?page=jobs&state=completed", 400),
        ("?page=follow_ups&state=lost", 400),
        ("?page=act&do=erase&account=A7", 400),
        ("?page=act&do=erase_account", 400),
    ] {
        assert_eq!(site.open(link).await.status, status, "{link}");
    }
}

async fn the_search_box_takes_an_account_a_key_a_reference_or_a_message_id(desk: Desk<impl Store>) {
    desk.order("Mill & Co", "K5", 1).await;
    desk.ledger.void(&id_of("A7", "cancel_order", "K2")).await.unwrap();
    let [message, _] = desk.messages("A7", "K1").await;
    let order = "?page=request&account=A7&operation=create_order&key=K1";
    for (words, place) in [
        ("+A7+", "?page=account&account=A7"),
        ("A7+K1", order),
        ("A7++order/1041", order),
        ("Mill+%26+Co", "?page=account&account=Mill+%26+Co"),
        ("Mill+%26+Co+K5", "?page=request&account=Mill+%26+Co&operation=create_order&key=K5"),
        (&message, &format!("?page=follow_up&id={message}")),
    ] {
        let page = desk.site.open(&format!("?page=search&q={words}")).await;
        assert_eq!(page.says(303, &[]).headers["location"], place);
    }
    for (words, phrase) in [
        ("A7+K2", "cancel_order K2 Voided"),
        ("A7+K3", "an attempt may be on its way"),
        ("A7+%C3%A9", "has no request"),
        ("Z9", "No account or message id"),
        ("", "No account or message id"),
        ("%00+%01", "No account or message id"),
    ] {
        desk.site.open(&format!("?page=search&q={words}")).await.says(200, &[phrase]);
    }
}

async fn stored_text_stays_text_and_a_large_result_is_cut(desk: Desk<impl Store>) {
    const ODD: &str = "\"><i>'&\u{202e}\u{2066}";
    let odd = RequestId::new(Scope::user("A7", ODD), ODD, "\"><i>#&?").unwrap();
    let request = desk.ledger.execute(&odd, &1, async |tx| {
        tx.set_reference(ODD)?;
        tx.enqueue_with(ODD, &1, idem::Schedule::now().in_line(ODD))?;
        anyhow::Ok(vec![ODD.to_owned(), "é".repeat(500_000)])
    });
    request.await.unwrap();
    let job = idem::Job::new("payout", async |mut steps, _: String| {
        steps.remote(ODD, async |_| Err::<(), _>(JobError::hold(ODD))).await
    });
    desk.ledger.run_job(&job, &id_of("A7", "payout", "P1"), &ODD.to_owned()).await.unwrap_err();
    desk.ledger.acting_as(ODD, ODD).void(&id_of("A7", ODD, "K9")).await.unwrap();

    let pages = desk.site.crawl("support").await;
    for (link, page) in &pages {
        assert!(!page.html.contains("<i>"), "{link} has stored markup");
        assert!(!page.text().contains(['\u{202e}', '\u{2066}']), "{link} has a bidirectional mark");
        assert!(page.html.len() < 64 << 10, "{link} is {} bytes", page.html.len());
    }
    let cut =
        pages.values().find(|page| page.text().contains("Cut: this is the first 16,38")).unwrap();
    cut.says(200, &["&lt;i&gt;'&amp;\\u202e\\u2066", "of 1,000,0"]);
}

async fn long_lists_are_paged_and_large_previews_are_counted_on_request(desk: Desk<impl Store>) {
    let site = &desk.site;
    for number in 0..55 {
        let operator = desk.ledger.acting_as("on call", "ticket 12");
        operator.void(&id_of("C3", "create_order", &format!("V{number:02}"))).await.unwrap();
    }
    for (link, next) in
        [("?page=account&account=C3", "Older requests"), ("?page=actions", "Older actions")]
    {
        let first = site.open(link).await;
        let second = site.click(&first, next).await;
        let timeline = |text: String| {
            text.split("What people").next().unwrap().matches("create_order V").count()
        };
        assert_eq!((timeline(first.text()), timeline(second.text())), (50, 5));
        assert!(!second.says(200, &["V00"]).html.contains(next));
    }

    let many = id_of("C3", "announce", "K1");
    let announce = desk
        .ledger
        .execute(&many, &1, async |tx| (0..520).try_for_each(|n| tx.enqueue("news", &n)));
    announce.await.unwrap();
    site.open("?page=request&account=C3&operation=announce&key=K1")
        .await
        .says(200, &["Cut: the first 50 of 520"]);
    let first = site.open("?page=follow_ups&topic=news").await;
    assert_eq!(site.click(&first, "Next page").await.text().matches("Waiting in line").count(), 50);
    for action in ["skip_all&topic=news", "erase_account&account=C3"] {
        let preview = site.open(&format!("?page=act&do={action}")).await;
        site.click(preview.says(200, &["500 or more"]), "Count them")
            .await
            .says(200, &["520 follow-ups"]);
    }
    assert_eq!(desk.ledger.lookup(&many).await.unwrap().state, State::Completed);
}
