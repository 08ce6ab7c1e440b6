//! Each action: its preview, the rows and the record that it leaves, and a form that is sent twice.

use idem::{Delivery, Reason, Resolution, State};
use idem_test_shop::id_of;
use serde_json::json;

use crate::desk::{Desk, Store};
use crate::site::{Form, Page};

crate::on_both!(
    a_key_is_voided_unless_it_was_mistyped_or_has_been_used,
    follow_ups_are_retried_and_skipped,
    a_held_job_is_resolved,
    jobs_are_resumed_failed_and_cancelled,
    a_form_for_a_job_that_has_changed_is_refused,
    an_erasure_counts_what_is_queued_and_can_drop_it,
);

pub const R1: &str = "?page=request&account=A7&operation=refund&key=R1";
pub const R2: &str = "?page=request&account=B2&operation=refund&key=R2";

impl<S: Store> Desk<S> {
    pub async fn preview(&self, link: &str, button: &str) -> Page {
        self.site.click(&self.site.open(link).await, button).await
    }

    /// Sends a form twice at once, as a double click does, and then once more.
    async fn confirm(&self, form: Form, outcome: &str) {
        let (first, second) = tokio::join!(self.site.send(&form), self.site.send(&form));
        let both = first.says(200, &[]).text() + &second.says(200, &[]).text();
        assert!(both.contains(outcome), "{outcome:?} is not in: {both}");
        let after = self.snapshot().await;
        self.site.send(&form).await.says(200, &[]);
        assert_eq!(self.snapshot().await, after, "it acted again");
    }
}

async fn a_key_is_voided_unless_it_was_mistyped_or_has_been_used(desk: Desk<impl Store>) {
    let page = |operation, key| format!("?page=request&account=A7&operation={operation}&key={key}");
    let mistyped = desk.preview(&page("create_ordr", "K1"), "Void this key").await;
    assert!(
        !mistyped
            .says(200, &["stands under another operation", "create_order K1"])
            .html
            .contains("\"post\"")
    );

    // Each of these forms is opened before its order arrives.
    let late = desk.preview(&page("create_order", "K8"), "Void this key").await.form();
    let slip = desk.preview(&page("create_ordr", "K8"), "Void this key").await.form();
    desk.order("A7", "K8", 1).await;
    desk.site.send(&late).await.says(409, &["Nothing was changed", "It happened"]);
    desk.site.send(&slip).await.says(400, &["stands under another operation"]);
    assert_eq!(desk.lookup("A7", "create_ordr", "K8").await.state, State::NotRecorded);

    let form = desk.preview(&page("create_order", "K9"), "Void this key").await.form();
    for why in [" ", "two\nlines", &"é".repeat(200)] {
        desk.site
            .send(&form.clone().with("why", why))
            .await
            .says(400, &["The reason is not valid"]);
    }
    desk.confirm(form, "The key is voided").await;
    desk.site
        .open(&page("create_order", "K9"))
        .await
        .says(200, &["It did not happen", "on call Voided", "ticket 12"]);
    assert_eq!(desk.record().await, ["void 1"]);
}

async fn follow_ups_are_retried_and_skipped(desk: Desk<impl Store>) {
    let page = |[first, _]: [String; 2]| format!("?page=follow_up&id={first}");
    let (failing, dead) =
        (page(desk.messages("A7", "K1").await), page(desk.messages("B2", "K3").await));
    assert_eq!(desk.deliver(true).await, 0);
    desk.confirm(desk.preview(&failing, "Retry now").await.form(), "due now").await;
    assert_eq!(desk.deliver(true).await, 2);
    let history = [
        "Delivered",
        "Sent 2 times",
        "26 min after it was stored",
        "503 Service",
        "Retried by on call",
    ];
    desk.site.open(&failing).await.says(200, &history);

    let stale = desk.preview(&dead, "Retry now").await.form();
    desk.confirm(desk.preview(&dead, "Skip…").await.form(), "is skipped").await;
    desk.site.send(&stale).await.says(409, &["has been settled"]);
    assert_eq!(
        desk.lookup("B2", "create_order", "K3").await.follow_ups[0].state,
        Delivery::Skipped
    );

    let preview = desk.preview("?", "Retry topic").await;
    desk.confirm(
        preview.says(200, &["Every account", "1 stuck follow-up"]).form(),
        "Made 1 follow-up due",
    )
    .await;
    assert_eq!(desk.deliver(true).await, 3);
    desk.order("A7", "K4", 1).await;
    desk.order("B2", "K5", 1).await;
    let preview = desk.preview("?page=follow_ups&account=B2", "Skip all").await;
    desk.confirm(preview.says(200, &["2 follow-ups"]).form(), "Skipped 2 follow-ups").await;
    assert_eq!(desk.deliver(true).await, 2);
    assert_eq!(desk.record().await, ["retry 1", "skip 1", "retry 1", "skip 2"]);
}

async fn a_held_job_is_resolved(desk: Desk<impl Store>) {
    let preview = desk.preview(R1, "It did not happen").await;
    desk.confirm(preview.says(200, &["If you are wrong: it happens twice"]).form(), "is recorded")
        .await;
    let job = desk.lookup("A7", "refund", "R1").await.job.unwrap();
    assert_eq!((job.history[1].happened, job.resolutions.len()), (Some(false), 1));
    desk.work().await;

    let form = desk.preview(R1, "It happened").await.form();
    let again = desk.site.send(&form.with("result", "re_81")).await;
    again.says(400, &["it is not JSON", "double quotes", "re_81"]);
    desk.confirm(again.form().with("result", "\"re_81\""), "is recorded").await;
    desk.work().await;
    assert_eq!(desk.lookup("A7", "refund", "R1").await.result.as_deref(), Some("\"re_81\""));
    assert_eq!(desk.record().await, ["did_not_happen 1", "happened 1"]);
}

async fn jobs_are_resumed_failed_and_cancelled(desk: Desk<impl Store>) {
    for (link, button, promise, outcome) in [
        ("?page=jobs", "Resume those", "1 resumable job", "Resumed 1 job"),
        (R2, "Resume", "from where it stopped", "will now go on"),
    ] {
        desk.confirm(desk.preview(link, button).await.says(200, &[promise]).form(), outcome).await;
        assert_eq!(desk.lookup("B2", "refund", "R2").await.state, State::Running);
        desk.work().await;
    }
    assert_eq!(desk.lookup("A7", "refund", "R1").await.state, State::Held);
    desk.confirm(desk.preview(R2, "Fail it").await.form(), "failed for good").await;
    assert_eq!(desk.lookup("B2", "refund", "R2").await.job.unwrap().reason, Some(Reason::Operator));

    desk.ledger.accept_job(&Desk::job(), &id_of("A7", "refund", "R4"), &json!({})).await.unwrap();
    let preview = desk.preview(&R1.replace("R1", "R4"), "Cancel the job").await;
    desk.confirm(preview.form(), "The cancellation is recorded").await;
    assert_eq!(
        desk.lookup("A7", "refund", "R4").await.job.unwrap().reason,
        Some(Reason::Cancelled)
    );
    assert_eq!(desk.record().await, ["resume 1", "resume 1", "fail 1", "cancel 1"]);
}

async fn a_form_for_a_job_that_has_changed_is_refused(desk: Desk<impl Store>) {
    let mut forms = Vec::new();
    for button in ["It happened", "It did not happen", "Resume", "Fail it", "Cancel the job"] {
        forms.push(desk.preview(R1, button).await.form().with("result", "\"re_81\""));
    }
    // Somebody else resolves it, and a second call leaves it held in the same step.
    let held = desk.lookup("A7", "refund", "R1").await;
    desk.ledger
        .resolve(&held, Resolution::DidNotHappen, "night shift", "not on the statement")
        .await
        .unwrap();
    desk.work().await;
    assert_eq!(desk.lookup("A7", "refund", "R1").await.state, State::Held);

    let before = desk.snapshot().await;
    for form in forms {
        desk.site.send(&form).await.says(409, &["has changed since you opened this form"]);
    }
    assert_eq!(desk.snapshot().await, before);
}

async fn an_erasure_counts_what_is_queued_and_can_drop_it(desk: Desk<impl Store>) {
    let preview =
        desk.preview("?page=request&account=B2&operation=create_order&key=K3", "Erase").await;
    let form = preview.says(200, &["1 request will be erased", "2 follow-ups yet"]).form();
    desk.confirm(form, "will still go out: 2").await;
    assert_eq!(desk.lookup("B2", "create_order", "K3").await.state, State::Expired);
    assert_eq!(desk.lookup("B2", "refund", "R3").await.state, State::Failed);

    let user = desk.site.open("?page=act&do=erase_account&account=A7&user=u1").await;
    assert!(
        !user.says(200, &["Erase this user", "nothing left to erase"]).html.contains("\"post\"")
    );

    let preview = desk.preview("?page=account&account=A7", "Erase").await;
    let form = preview
        .says(200, &["2 requests will be erased", "4 follow-ups yet", "1 unfinished job"])
        .form();
    desk.confirm(form.with("including_unsettled", "yes"), "were dropped: 4").await;
    for key in ["K1", "K2"] {
        let found = desk.lookup("A7", "create_order", key).await;
        assert_eq!((found.state, found.result), (State::Expired, None));
        assert!(found.follow_ups.iter().all(|it| it.state == Delivery::Skipped));
    }
    assert_eq!(desk.record().await, ["erase 1", "erase_including_unsettled 6"]);
    let [dropped, _] = desk.messages("A7", "K1").await;
    let dropped = desk.site.open(&format!("?page=follow_up&id={dropped}")).await;
    dropped.says(200, &["An erasure covers it: by on call", "Do not send it"]);
    let form = desk.preview(&R2.replace("R2", "R3"), "Erase").await.form();
    desk.confirm(form, "Erased 1 request").await;
    let erased = desk.site.open(&R2.replace("R2", "R3")).await;
    erased.says(200, &["An erasure covers it: by on call", "around the time that it was recorded"]);
}
