//! What the user declares about the service that is called.

use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use http::HeaderMap;
use idem_core::Scope;
use reqwest::{ClientBuilder, RequestBuilder, Url};
use url::Host;

use super::{Received, Verdict};
use crate::header::KEY;

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Credentials = dyn Fn(RequestBuilder, Scope) -> BoxFuture<'static, Result<RequestBuilder, Failure>>
    + Send
    + Sync;
pub(super) type Classifier = dyn Fn(&Received, &HeaderMap) -> Option<Verdict> + Send + Sync;

/// An endpoint that takes a `POST` of JSON, or of a form, with a key, by default in `Idempotency-Key`.
///
/// If you later change where the key goes, or move between JSON and forms, the requests then in doubt are
/// not repeated. They need reconciliation.
#[must_use]
pub struct Supplier {
    pub(super) url: String,
    pub(super) keys_last: Duration,
    pub(super) lookup: Option<String>,
    pub(super) credentials: Box<Credentials>,
    pub(super) timeout: Duration,
    pub(super) key_header: String,
    pub(super) key_field: Option<String>,
    pub(super) quoted_key: bool,
    pub(super) is_form: bool,
    pub(super) classifier: Box<Classifier>,
    plain_http: bool,
}

/// Why a [`Caller`](super::Caller) cannot be made. No message repeats a URL.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The supplier's URL, or its lookup's, is unfit.
    #[error("the supplier's URL cannot be used: {0}")]
    Url(&'static str),
    /// The name of the key's header, or of its field, is unfit.
    #[error("the key cannot be sent under that name: {0}")]
    Key(&'static str),
    /// reqwest refused the client's settings.
    #[error("the HTTP client cannot be built")]
    Client(#[source] reqwest::Error),
}

impl Supplier {
    /// The endpoint at `url`, which is sure to recognise a key for `keys_last` after first seeing
    /// it. A request in doubt is repeated only inside that window, so take it from the supplier's
    /// documentation: zero if it ignores keys, and [`Duration::MAX`] if it never forgets one.
    ///
    /// The last tenth of the window is not used. A supplier that runs idem never forgets a key by default.
    /// A URL that has a user or a password is refused.
    pub fn new(url: impl Into<String>, keys_last: Duration) -> Self {
        Self {
            url: url.into(),
            keys_last,
            lookup: None,
            credentials: Box::new(|request, _| async { Ok(request) }.boxed()),
            timeout: Duration::from_secs(30),
            key_header: KEY.to_string(),
            key_field: None,
            quoted_key: false,
            is_form: false,
            classifier: Box::new(|_, _| None),
            plain_http: false,
        }
    }

    /// Sends the key in this header, such as `PayPal-Request-Id`, in place of `Idempotency-Key`.
    /// [`Caller::new`](super::Caller::new) checks the name.
    pub fn with_key_header(self, name: impl Into<String>) -> Self {
        Self { key_header: name.into(), ..self }
    }

    /// Also sends the key as this top-level field of the body, such as Square's `idempotency_key`.
    /// A new request's body must then be a JSON object without that field.
    ///
    /// A body that was saved with its own key in that field keeps it.
    pub fn with_key_field(self, name: impl Into<String>) -> Self {
        Self { key_field: Some(name.into()), ..self }
    }

    /// Puts the header's key in double quotes, as the IETF draft has it.
    pub fn with_quoted_key(self) -> Self {
        Self { quoted_key: true, ..self }
    }

    /// Sends the body as a form, with nested names as Stripe writes them: `{"items":[{"price":"p1"}]}`
    /// becomes `items[0][price]=p1`. A new request's body must then be a JSON object, whose form is
    /// within the ledger's size limit.
    ///
    /// Members are sent in the order of their names. `null`, `[]` and `{}` are left out, so clear a
    /// field with `""`. Numbers have no exponent.
    /// A nested name may not have a bracket.
    pub fn with_form_body(self) -> Self {
        Self { is_form: true, ..self }
    }

    /// Says what the supplier's own answers mean. `None` leaves an answer to the default rules.
    ///
    /// It sees each whole reply to the request, and the stored reply that a lookup finds, which has
    /// no headers. If it panics, the request is in doubt.
    pub fn with_classifier(
        self,
        classify: impl Fn(&Received, &HeaderMap) -> Option<Verdict> + Send + Sync + 'static,
    ) -> Self {
        Self { classifier: Box::new(classify), ..self }
    }

    /// A route that answers `GET url?key=…` as [`Answer::lookup`](crate::Answer::lookup) does. It
    /// settles a request that is still in doubt when the window has closed.
    ///
    /// | the lookup says | the request is |
    /// |---|---|
    /// | `completed` | confirmed or rejected, by the stored reply |
    /// | `failed` | rejected, as 422 `job_failed` |
    /// | `not_recorded` | sent again under the same key, if the lookup still says so after 30 to 60 seconds |
    /// | `running`, or it does not answer 200 | awaiting |
    /// | `expired`, `voided`, `held`, or anything else | in need of reconciliation |
    ///
    /// One `send` spends at most 10 seconds on that wait. The lookup must never say `not_recorded` of a
    /// forgotten key, or of a request that has run for longer than the wait.
    ///
    /// Its answer is read up to 9 MiB, or 1 MiB past the ledger's size limit if that is more.
    pub fn with_lookup(self, url: impl Into<String>) -> Self {
        Self { lookup: Some(url.into()), ..self }
    }

    /// Adds the scope's credentials to each attempt and each lookup. They are never stored or
    /// logged, and nor is this function's error, which could contain them. After an error, nothing
    /// is sent until the next attempt.
    ///
    /// It is given the finished request, with its key and its body, so a signature can cover them.
    /// Read them with [`RequestBuilder::build_split`].
    ///
    /// A 401 is never final before this has been called again. If it caches a token, drop that in
    /// the [classifier](Self::with_classifier), which sees the 401 first.
    ///
    /// If a refusal quotes what this added, that is blanked before it is stored. A confirmation may
    /// rightly quote an account's number, so it loses only the values of headers that are marked
    /// sensitive, and of headers and parameters with `auth`, `cookie`, `key`, `pass`, `secret`,
    /// `sig` or `token` in their names. One whose name ends in the word `date`, `headers`, `input`, `time`
    /// or `timestamp` is no secret, unless it is marked sensitive.
    pub fn with_credentials<F>(
        self,
        add: impl Fn(RequestBuilder, Scope) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<RequestBuilder, Failure>> + Send + 'static,
    {
        Self { credentials: Box::new(move |request, scope| add(request, scope).boxed()), ..self }
    }

    /// How long to wait for credentials, and then for a whole reply: 30 seconds by default, and an
    /// hour at most.
    ///
    /// For a repeat, the credentials get a twentieth of the window if that is less.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(Duration::from_secs(60 * 60)), ..self }
    }

    /// Allows `http://` beyond loopback, for a network that you trust with the credentials.
    pub fn with_plain_http(self) -> Self {
        Self { plain_http: true, ..self }
    }

    pub(super) fn parse(&self, url: &str) -> Result<Url, SetupError> {
        let url = Url::parse(url).map_err(|_| SetupError::Url("it is not an absolute URL"))?;
        Err(SetupError::Url(match url.scheme() {
            _ if !url.username().is_empty() || url.password().is_some() => {
                "it contains a user or a password; give those to with_credentials"
            }
            "https" if !has_tls() => {
                "reqwest was built without TLS; turn on its default features, `rustls` or `native-tls`"
            }
            "http" if !self.plain_http && !is_loopback(&url) => {
                "http would send credentials in the clear; use https, or with_plain_http"
            }
            "http" | "https" => return Ok(url),
            _ => "it is neither https nor http",
        }))
    }
}

pub(super) fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

/// Whether reqwest was built with TLS. Without it, reqwest hands an https request to a proxy in the
/// clear. No `cfg` can see another crate's features. But the builder has its own `tls_info` only
/// with TLS, and otherwise the call below reaches the trait's, whose result has no size.
fn has_tls() -> bool {
    #[allow(dead_code, reason = "it is unused when reqwest has TLS")]
    trait WithoutTls: Sized {
        fn tls_info(self, _: bool) -> [u8; 0] {
            []
        }
    }
    impl WithoutTls for ClientBuilder {}
    size_of_val(&ClientBuilder::new().tls_info(false)) > 0
}

impl std::fmt::Debug for Supplier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Supplier").finish_non_exhaustive()
    }
}
