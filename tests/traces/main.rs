//! One trace runs from a request to each delivery and each run of a job, through OpenTelemetry.

mod adapter;

use std::time::Duration;

use anyhow::Result;
use idem::store::JobStore;
use idem::testing::{Clock, advance, deliver_due, run_due_jobs};
use idem::{Job, JobError, Ledger, Message, Propagator, Relay, Steps, Worker};
use idem_test_shop::{AnyShop, id_of};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use serde_json::Value;
use tracing_subscriber::layer::SubscriberExt;

use crate::adapter::OpenTelemetry;

const HOUR: Duration = Duration::from_secs(60 * 60);

// One test, since the subscriber belongs to the whole process.
#[tokio::test]
async fn deliveries_and_runs_belong_to_their_requests_trace() -> Result<()> {
    let spans = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(spans.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("shop"));
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))?;
    opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());

    let (postgres, _shop) = AnyShop::on_postgres().await;
    trace(Ledger::new(postgres), &spans).await?;
    let (sqlite, _shop) = AnyShop::on_sqlite().await;
    trace(Ledger::new(sqlite), &spans).await
}

async fn refund<S: JobStore>(mut steps: Steps<S>, (): ()) -> Result<(), JobError> {
    steps.local("announce", async |tx| Ok(tx.enqueue("mail", "begun")?)).await?;
    Err(JobError::not_yet(HOUR))
}

async fn trace<S: JobStore + Clock>(plain: Ledger<S>, spans: &InMemorySpanExporter) -> Result<()> {
    let ledger = plain.clone().with_propagator(OpenTelemetry);
    let job = Job::new("refund", refund).with_failure_topic("mail");
    let mail = async |message: Message<Value>| match message.attempt {
        1 => Err("the mailbox is full".into()),
        _ => Ok(()),
    };
    let (relay, worker) = (Relay::new(&ledger).topic("mail", mail), Worker::new(&ledger).job(&job));

    spans.reset();
    let start = async |tx: &mut idem::Tx<S>| {
        tx.enqueue("mail", "asked")?;
        tx.start_job(&job, &()).map(|started| started.key().to_owned())
    };
    let started =
        id_of("A7", "refund", &ledger.execute(&id_of("A7", "order", "K1"), "", start).await?.value);
    ledger.accept_job(&job, &id_of("A7", "refund", "K2"), &()).await?;
    for round in 0..4 {
        let _ = (run_due_jobs(&worker).await?, deliver_due(&relay).await?);
        if round == 1 {
            // An operator's ledger has no propagator.
            plain.cancel_job(&started, "on call", "too late").await?;
        }
        advance(&ledger, HOUR).await?;
    }

    let spans = spans.get_finished_spans()?;
    let counts = spans.iter().filter(|span| span.name == "idem.request").map(|request| {
        let trace =
            spans.iter().filter(|it| it.span_context.trace_id() == request.span_context.trace_id());
        ["idem.job", "idem.delivery"].map(|name| trace.clone().filter(|it| it.name == name).count())
    });
    // Each message is tried twice. The first trace has the request's, the step's and the failure's.
    assert_eq!(Vec::from_iter(counts), [[2, 6], [4, 2]]);

    // A relay with no propagator still delivers, and a text past the limit is left out.
    let relay = Relay::new(&plain).topic("post", async |_: Message<u8>| Ok(()));
    ledger.execute(&id_of("A7", "order", "K3"), "", async |tx| tx.enqueue("post", &1)).await?;
    assert_eq!(deliver_due(&relay).await?.done, 1);
    let wordy = plain.with_propagator(Wordy);
    wordy.execute(&id_of("A7", "order", "K4"), "", async |tx| tx.enqueue("post", &1)).await?;
    let relay = Relay::new(&wordy).topic("post", async |_: Message<u8>| Ok(()));
    assert_eq!(deliver_due(&relay).await?.done, 1);
    Ok(())
}

struct Wordy;

impl Propagator for Wordy {
    fn capture(&self) -> Option<String> {
        Some("x".repeat(1025))
    }

    fn attach(&self, _: &str, _: &tracing::Span) {
        panic!("it was stored");
    }
}
