//! The form in which a body is compared with its retries.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use idem_core::{Revised, canonical_json_within};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::multipart::Multipart;
use crate::request;

/// What a body is read as.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    Json,
    Form,
    Bytes,
}

impl Syntax {
    pub fn declared(content_type: &str) -> Self {
        match content_type.parse::<mime::Mime>() {
            Ok(it) if it.subtype() == mime::JSON || it.suffix() == Some(mime::JSON) => Self::Json,
            Ok(it) if it.subtype() == mime::WWW_FORM_URLENCODED => Self::Form,
            _ => Self::Bytes,
        }
    }
}

// Fingerprints are made from these forms, so none can ever change. JSON has no tag, which gives it
// the fingerprint of a typed payload that is the same document.
#[derive(Clone, Serialize)]
enum Body {
    #[serde(rename = "$idem:form")]
    Form(Vec<(String, String)>),
    #[serde(rename = "$idem:bytes")]
    Bytes(String),
    #[serde(rename = "$idem:multipart")]
    Multipart(Multipart),
    /// JSON whose first member is named like one of these tags, and could otherwise pass for that
    /// kind of body.
    #[serde(rename = "$idem:json")]
    Quoted(Box<RawValue>),
    #[serde(untagged)]
    Json(Box<RawValue>),
}

impl Body {
    fn bytes(body: &[u8]) -> Self {
        Self::Bytes(BASE64_STANDARD.encode(body))
    }

    /// `None` if it has no canonical form, in which case it is compared by its bytes.
    fn json(body: &[u8]) -> Option<Self> {
        let json: Box<RawValue> = serde_json::from_slice(body).ok()?;
        // The eight arrays use up the levels of nesting that the payload around the body may need.
        let canonical = canonical_json_within(&[[[[[[[[&json]]]]]]]], usize::MAX).ok()?;
        let spells_tag = canonical.starts_with(r#"[[[[[[[[{"$idem:"#);
        Some(if spells_tag { Self::Quoted(json) } else { Self::Json(json) })
    }
}

/// A body as 0.2.0 compared it: still compressed, and for most extractors in the declared syntax.
#[derive(Clone)]
pub(crate) struct Earlier {
    pub syntax: Syntax,
    pub sent: Bytes,
}

impl Serialize for Earlier {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let parsed = match self.syntax {
            Syntax::Json => serde_json::from_slice(&self.sent).ok().map(Body::Json),
            Syntax::Form => Some(Body::Form(request::sorted_pairs(&self.sent))),
            Syntax::Bytes => None,
        };
        parsed.unwrap_or_else(|| Body::bytes(&self.sent)).serialize(serializer)
    }
}

#[derive(Clone, Serialize)]
#[serde(transparent)]
pub(crate) struct Compared(Forms);

#[derive(Clone, Serialize)]
#[serde(untagged)]
enum Forms {
    Unchanged(Body),
    Revised(Revised<Body, Earlier>),
}

impl Compared {
    /// `syntax` is what the extractor reads, whatever `content_type` declares.
    pub fn new(syntax: Syntax, content_type: &str, decoded: &Bytes, before: Earlier) -> Self {
        let parsed = match syntax {
            Syntax::Json => Body::json(decoded),
            Syntax::Form => Some(Body::Form(request::sorted_pairs(decoded))),
            Syntax::Bytes => Multipart::read(content_type, decoded.clone()).map(Body::Multipart),
        };
        // Forms and bytes are marked as revised even where they are compared as before. An unmarked
        // record is also tried against a retry's earlier form, and JSON that spells their tag would
        // then match it.
        Self(match parsed.unwrap_or_else(|| Body::bytes(decoded)) {
            now @ Body::Json(_) if before.syntax == syntax && before.sent == decoded => {
                Forms::Unchanged(now)
            }
            now => Forms::Revised(Revised { now, before }),
        })
    }
}
