//! Carrying a request's trace to the work that it leaves behind.

use std::sync::Arc;

use tracing::Span;

/// W3C's `traceparent` and `tracestate` fit in about half of this.
const LONGEST_TRACE: usize = 1024;

/// The first byte of a follow-up's stored body, if a trace comes before the JSON. No JSON starts
/// with this byte.
const TRACED: u8 = 1;

/// Carries a trace from a request to each delivery of its follow-ups, and to each run of its jobs.
/// Give one to [`Ledger::with_propagator`](crate::Ledger::with_propagator).
///
/// The trace's text is no part of the fingerprint. It is deleted when its follow-up is settled or
/// its job ends.
pub trait Propagator: Send + Sync + 'static {
    /// The current trace as text, if there is one. It is called wherever a follow-up is enqueued, or
    /// a job is accepted or started. A text of over 1,024 bytes is not stored.
    fn capture(&self) -> Option<String>;

    /// Makes `span` a part of the trace that `text` was captured from. The span has not been entered.
    fn attach(&self, text: &str, span: &Span);
}

/// The ledger's propagator, if it has one.
#[derive(Clone, Default)]
pub(crate) struct Traces(pub Option<Arc<dyn Propagator>>);

impl Traces {
    pub fn capture(&self) -> Option<String> {
        self.0.as_ref()?.capture().filter(|text| text.len() <= LONGEST_TRACE)
    }

    pub fn attach(&self, trace: Option<&str>, span: &Span) {
        if let Some((propagator, text)) = self.0.as_ref().zip(trace) {
            propagator.attach(text, span);
        }
    }
}

/// A follow-up's body as it is stored. The trace is a part of it, so the two are deleted together.
pub(crate) fn wrap(trace: Option<&str>, json: Vec<u8>) -> Vec<u8> {
    let Some(text) = trace else { return json };
    [&[TRACED][..], &(text.len() as u16).to_be_bytes(), text.as_bytes(), &json].concat()
}

/// Takes the trace out of a stored body, and leaves the JSON.
pub(crate) fn unwrap(body: &mut Vec<u8>) -> Option<String> {
    let &[TRACED, high, low, ref rest @ ..] = body.as_slice() else { return None };
    let text = str::from_utf8(rest.get(..u16::from_be_bytes([high, low]).into())?).ok()?.to_owned();
    body.drain(..3 + text.len());
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_and_its_body_come_apart_as_they_were() {
        for trace in [None, Some(""), Some("00-ab\n\u{1}é"), Some(&*"x".repeat(LONGEST_TRACE))] {
            let mut body = wrap(trace, b"[1]".into());
            assert_eq!((unwrap(&mut body).as_deref(), &*body), (trace, &b"[1]"[..]));
        }
        assert_eq!(unwrap(&mut vec![TRACED, 0, 9, b'x']), None);
    }
}
