//! Collects every metric and every line of tracing in the process, from any thread.

use std::sync::{Arc, Mutex};
use std::{io, mem};

use idem_test_servers::until;
use metrics::{Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata};
use metrics::{Recorder, SharedString, Unit};
use tracing_subscriber::fmt::format::FmtSpan;

static SAMPLES: Mutex<Vec<(String, f64)>> = Mutex::new(Vec::new());
static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

pub fn install() {
    metrics::set_global_recorder(Capture).expect("there already is a recorder");
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_span_events(FmtSpan::CLOSE)
        .without_time()
        .with_writer(|| Capture)
        .init();
}

/// The samples, sorted by their `name label=value ...`, and the log, since the last call.
pub fn take() -> (Vec<(String, f64)>, String) {
    let mut samples = mem::take(&mut *SAMPLES.lock().unwrap());
    samples.sort_by(|a, b| a.0.cmp(&b.0));
    (samples, String::from_utf8(mem::take(&mut *LOG.lock().unwrap())).unwrap())
}

/// Returns once `count` samples whose names start with `name` wait to be taken.
pub async fn until_samples(name: &str, count: usize) {
    let seen = || SAMPLES.lock().unwrap().iter().filter(|(is, _)| is.starts_with(name)).count();
    until(&format!("{name} has {count} samples"), async || seen() >= count).await;
}

struct Capture;

impl io::Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Recorder for Capture {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Series::of(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(Series::of(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(Series::of(key))
    }
}

struct Series(String);

impl Series {
    fn of(key: &Key) -> Arc<Self> {
        let labels = key.labels().map(|label| format!(" {}={}", label.key(), label.value()));
        Arc::new(Self(format!("{}{}", key.name(), labels.collect::<String>())))
    }
}

impl CounterFn for Series {
    fn increment(&self, value: u64) {
        self.record(value as f64);
    }

    fn absolute(&self, _: u64) {
        panic!("{} was set, not counted", self.0)
    }
}

impl GaugeFn for Series {
    fn set(&self, value: f64) {
        self.record(value);
    }

    fn increment(&self, _: f64) {
        panic!("{} was counted, not set", self.0)
    }

    fn decrement(&self, _: f64) {
        panic!("{} was counted, not set", self.0)
    }
}

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        SAMPLES.lock().unwrap().push((self.0.clone(), value));
    }
}
