//! Tells the drill of each shared commit, which the ledger reports as a metric.

use std::sync::Arc;

use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};

use super::link;
use crate::drill::messages::FromWorker;

pub struct Groups;

impl HistogramFn for Groups {
    fn record(&self, members: f64) {
        if members > 1.0 {
            link::send(&FromWorker::Shared(members as usize));
        }
    }
}

impl Recorder for Groups {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        match key.name() {
            "idem_shared_commit_size" => Histogram::from_arc(Arc::new(Self)),
            _ => Histogram::noop(),
        }
    }
}
