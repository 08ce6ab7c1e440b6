//! A multipart body without its boundary, which a client picks anew for each attempt.

use std::convert::Infallible;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::HeaderName;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use memchr::memmem;
use serde::Serialize;

// Fingerprints are made from this form, so it can never change.
#[derive(Clone, Serialize)]
pub(crate) struct Multipart {
    subtype: String,
    parts: Vec<Part>,
    /// What comes before the first boundary and after the last, which a raw extractor shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    around: Option<[String; 2]>,
}

#[derive(Clone, Serialize)]
struct Part {
    name: Option<String>,
    file_name: Option<String>,
    /// Sorted, and escaped to ASCII.
    headers: Vec<(String, String)>,
    bytes: String,
}

impl Multipart {
    /// `None` unless the body is declared to be multipart, and is well formed.
    pub fn read(content_type: &str, body: Bytes) -> Option<Self> {
        let declared = content_type.parse::<mime::Mime>().ok()?;
        let boundary = declared.get_param(mime::BOUNDARY);
        let boundary = boundary.filter(|_| declared.type_() == mime::MULTIPART)?;
        let (first, last) = (format!("--{boundary}"), format!("--{boundary}--"));
        let before = body.get(..memmem::find(&body, first.as_bytes())?)?;
        let after = body.get(memmem::find(&body, last.as_bytes())? + last.len()..)?;
        let around = [before, after].map(|bytes| BASE64_STANDARD.encode(bytes.trim_ascii()));
        let around = (around != ["", ""]).then_some(around);
        let body = stream::iter([Ok::<_, Infallible>(body)]);
        let (mut fields, mut parts) = (multer::Multipart::new(body, boundary.as_str()), Vec::new());
        // The whole body is in memory, so nothing waits.
        while let Some(field) = fields.next_field().now_or_never()?.ok()? {
            parts.push(Part::read(field, declared.subtype() == mime::FORM_DATA)?);
        }
        Some(Self { subtype: declared.subtype().to_string(), parts, around })
    }
}

impl Part {
    fn read(field: multer::Field<'_>, is_form: bool) -> Option<Self> {
        // multer drops the first bytes of a part that has no header.
        if field.headers().is_empty() {
            return None;
        }
        let (name, file_name) = (field.name().map(Into::into), field.file_name().map(Into::into));
        let counts = |header: &HeaderName, value: &[u8]| match *header {
            CONTENT_DISPOSITION if is_form => says_more(value, field.name(), field.file_name()),
            _ => !is_form || header == CONTENT_TYPE,
        };
        let headers = field.headers().iter().map(|(header, value)| (header, value.as_bytes()));
        let mut headers: Vec<_> = headers
            .filter(|(header, value)| counts(header, value))
            .map(|(header, value)| (header.to_string(), value.escape_ascii().to_string()))
            .collect();
        headers.sort();
        let bytes = BASE64_STANDARD.encode(field.bytes().now_or_never()?.ok()?);
        Some(Self { name, file_name, headers, bytes })
    }
}

/// Whether a `Content-Disposition` says more than multer read from it, such as a `filename*` or a
/// name that is not UTF-8.
fn says_more(disposition: &[u8], name: Option<&str>, file_name: Option<&str>) -> bool {
    let file_name = file_name.map(|it| format!(";filename={it}")).unwrap_or_default();
    let read = format!("form-data;name={}{file_name}", name.unwrap_or_default());
    let counts = |byte: &u8| !b"\" \t".contains(byte);
    disposition.iter().copied().filter(counts).ne(read.bytes().filter(counts))
}
