//! The job's one step: sending the request, or asking the supplier's lookup about it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderName, HeaderValue};
use idem_core::store::JobStore;
use idem_core::{Call, JobError, Scope, Steps};
use reqwest::{Client, ClientBuilder, Request, RequestBuilder, Url, redirect, retry};
use serde::Serialize;

use super::secrets::{self, Word};
use super::supplier::is_loopback;
use super::{Received, SetupError, Supplier, form, placement, verdict};

const LARGEST_REPLY: usize = 1 << 20;
/// A lookup has to be read whole, and contains the supplier's stored result: by default, up to
/// this.
const USUAL_SIZE_LIMIT: usize = 8 << 20;

pub(super) struct Exchange {
    supplier: Supplier,
    client: Client,
    url: Url,
    lookup: Option<Url>,
    key_header: HeaderName,
    /// How much of a reply is stored.
    room: usize,
    largest_lookup: usize,
    size_limit: usize,
}

impl Exchange {
    pub fn new(
        supplier: Supplier,
        mut client: ClientBuilder,
        size_limit: usize,
    ) -> Result<Self, SetupError> {
        let url = supplier.parse(&supplier.url)?;
        let lookup = supplier.lookup.as_deref().map(|url| supplier.parse(url)).transpose()?;
        let key_header = placement::header(&supplier.key_header)?;
        if supplier.key_field.as_ref().is_some_and(|name| name.is_empty() || name.trim() != name) {
            return Err(SetupError::Key("the field's name is empty, or has white space at an end"));
        }
        // One client serves both URLs. For loopback its proxy has to be off, or the proxy would be
        // handed the credentials in the clear.
        if lookup.as_ref().is_some_and(|lookup| is_loopback(lookup) != is_loopback(&url)) {
            return Err(SetupError::Url("it and its lookup must both be on loopback, or neither"));
        } else if is_loopback(&url) {
            client = client.no_proxy();
        }
        let client = client
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .connection_verbose(false)
            .build()
            .map_err(SetupError::Client)?;
        // Escaping for JSON can make a reply six times as long. It has to fit the size limit even
        // so, or a confirmation could not be stored.
        let room = LARGEST_REPLY.min(size_limit / 8);
        let largest_lookup = size_limit.max(USUAL_SIZE_LIMIT).saturating_add(LARGEST_REPLY);
        Ok(Self { supplier, client, url, lookup, key_header, room, largest_lookup, size_limit })
    }

    /// Why a new request with this body could never be sent.
    pub fn unfit(&self, body: &(impl Serialize + ?Sized)) -> Option<&'static str> {
        let Supplier { key_field, is_form, .. } = &self.supplier;
        if key_field.is_none() && !is_form {
            return None;
        }
        // The ledger has the better error for a body that cannot be serialised.
        let json = serde_json::to_string(body).ok()?;
        let no_place = key_field.as_ref().and_then(|field| placement::check(&json, field).err());
        no_place.or_else(|| self.encode(json, &idem_core::new_key()).err())
    }

    /// The `Content-Type` and the body to send for the saved `json`.
    fn encode(&self, json: String, key: &str) -> Result<(&'static str, String), &'static str> {
        let json = match &self.supplier.key_field {
            Some(field) => placement::in_body(json, field, key)?,
            None => json,
        };
        Ok(if self.supplier.is_form {
            ("application/x-www-form-urlencoded", form::of(&json, self.size_limit)?)
        } else {
            ("application/json", json)
        })
    }

    pub async fn run<S: JobStore>(
        self: Arc<Self>,
        mut steps: Steps<S>,
        body: String,
    ) -> Result<Received, JobError> {
        let scope = steps.id().scope().clone();
        let step = steps.remote("send", |call| self.send(call, &scope, body));
        let mut step = step.repeatable_for(self.supplier.keys_last);
        if let Some(route) = placement::describe(&self.supplier) {
            step = step.by_route(route);
        }
        match &self.lookup {
            Some(url) => {
                // No delay is declared, since the supplier's lookup is idem's, which shows a
                // request as soon as it has committed.
                let step = step.probe(|call| self.look_up(call, &scope, url.clone()));
                step.absent_after(Duration::ZERO).await
            }
            None => step.await,
        }
    }

    async fn send(&self, call: Call, scope: &Scope, body: String) -> Result<Received, JobError> {
        let Supplier { timeout, keys_last, .. } = self.supplier;
        // A repeat may start with only a tenth of the supplier's window left. Its credentials get
        // half of that, so that it still arrives in time.
        let patience = if call.in_doubt { timeout.min(keys_last / 20) } else { timeout };
        let (content_type, body) = self
            .encode(body, &call.key)
            .map_err(|why| JobError::not_sent(format!("the body cannot be sent: {why}")))?;
        let key = if self.supplier.quoted_key { format!("\"{}\"", call.key) } else { call.key };
        let key = HeaderValue::try_from(key).map_err(JobError::not_sent)?;

        // A 401 is sent again at once only if no earlier attempt is in doubt. Otherwise that is
        // left to the next attempt, which checks the supplier's window first.
        let mut may_renew = !call.in_doubt;
        let mut secrets = Vec::new();
        loop {
            let post = self.client.post(self.url.clone()).header(CONTENT_TYPE, content_type);
            let post = post.header(&self.key_header, &key).body(body.clone());
            let (mut request, added) = self.authorise(post, scope, patience).await?;
            secrets.extend(added);
            // The credentials function may have dropped the key, or added another.
            request.headers_mut().insert(&self.key_header, key.clone());

            let (reply, headers) = self.fetch(request, LARGEST_REPLY).await?;
            let said = (self.supplier.classifier)(&reply, &headers);
            if may_renew && said.is_none() && verdict::wants_credentials(&reply, &headers) {
                may_renew = false;
                continue;
            }
            let reply = verdict::of_reply(reply, &headers, said, call.in_doubt)?;
            return Ok(self.storable(reply, &secrets));
        }
    }

    async fn look_up(
        &self,
        call: Call,
        scope: &Scope,
        mut url: Url,
    ) -> Result<Option<Received>, JobError> {
        url.query_pairs_mut().append_pair("key", &call.key);
        let (request, secrets) =
            self.authorise(self.client.get(url), scope, self.supplier.timeout).await?;
        let (found, headers) = self.fetch(request, self.largest_lookup).await?;
        let found = verdict::of_lookup(found, &headers, &*self.supplier.classifier)?;
        Ok(found.map(|reply| self.storable(reply, &secrets)))
    }

    /// The request with its credentials, and the words that those added.
    async fn authorise(
        &self,
        request: RequestBuilder,
        scope: &Scope,
        patience: Duration,
    ) -> Result<(Request, Vec<Word>), JobError> {
        let public = request.try_clone().and_then(|copy| copy.build().ok());
        let adding = (self.supplier.credentials)(request, scope.clone());
        let request = tokio::time::timeout(patience, adding)
            .await
            .map_err(|_| JobError::not_sent("the credentials function took too long"))?
            .map_err(|_| JobError::not_sent("the credentials function failed"))?;
        let mut request = request
            .build()
            .map_err(|_| JobError::not_sent("the credentials cannot be put in a request"))?;
        *request.timeout_mut() = Some(self.supplier.timeout);
        let secrets = secrets::added(public.as_ref(), &request);
        Ok((request, secrets))
    }

    /// Stops reading once the body is past `limit`. reqwest's errors lose their URL, whose query
    /// may contain a credential.
    async fn fetch(
        &self,
        request: Request,
        limit: usize,
    ) -> Result<(Received, HeaderMap), JobError> {
        let mut response = self.client.execute(request).await.map_err(|error| {
            let error = error.without_url();
            if error.is_connect() || error.is_builder() {
                JobError::not_sent(error)
            } else {
                error.into()
            }
        })?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let cut = |_| format!("the supplier answered {status}, but the reply did not arrive whole");
        let mut bytes = Vec::new();
        while bytes.len() <= limit
            && let Some(chunk) = response.chunk().await.map_err(cut)?
        {
            bytes.extend_from_slice(&chunk);
        }
        let location = headers.get(LOCATION).map(|url| String::from_utf8_lossy(url.as_bytes()));
        let body = String::from_utf8_lossy(&bytes);
        let incomplete = bytes.len() > limit
            || location.iter().chain([&body]).any(|text| matches!(text, Cow::Owned(_)));
        let location = location.map(Cow::into_owned);
        let body = body.into_owned();
        Ok((Received { status, location, body, incomplete, confirmed: None }, headers))
    }

    fn storable(&self, mut reply: Received, secrets: &[Word]) -> Received {
        // A reply may quote a credential. A confirmation may also rightly quote an account's number
        // or an API version, so it loses only what is known to be secret.
        let refusal = !reply.is_confirmation();
        for secret in secrets.iter().filter(|word| word.sensitive || refusal) {
            for text in reply.location.iter_mut().chain([&mut reply.body]) {
                *text = text.replace(&secret.text, "[hidden]");
            }
        }
        reply.cut_to(self.room);
        reply
    }
}
