//! Finding the words that the credentials function added, which a stored reply must not quote.

use std::collections::HashSet;

use reqwest::Request;

/// Shorter words of a credential, such as `Bearer`, are no secret.
const SHORTEST_SECRET: usize = 8;
/// A header or a parameter with one of these in its name has a secret, marked so or not.
const SECRET_NAMES: [&str; 7] = ["auth", "cookie", "key", "pass", "secret", "sig", "token"];
/// A name that ends in one of these says when a request was signed, or what the signature covers. A
/// reply often has the same second, or the same word, for reasons of its own.
const PUBLIC_ENDINGS: [&str; 5] = ["date", "headers", "input", "time", "timestamp"];

/// A word of a request's headers, query or body.
#[derive(Eq, Hash, PartialEq)]
pub(super) struct Word {
    pub text: String,
    /// Its header is marked so, as by `bearer_auth`, or its name says so.
    pub sensitive: bool,
}

pub(super) fn added(before: Option<&Request>, after: &Request) -> Vec<Word> {
    let with_body = before.map(body) != Some(body(after));
    let public = HashSet::<_>::from_iter(before.into_iter().flat_map(|it| words(it, with_body)));
    let mut secrets = words(after, with_body);
    secrets.retain(|word| !public.contains(word));
    secrets
}

fn body(request: &Request) -> &[u8] {
    request.body().and_then(|body| body.as_bytes()).unwrap_or_default()
}

fn words(request: &Request, with_body: bool) -> Vec<Word> {
    let mut words = Vec::new();
    let mut add = |name: &str, value: &str, is_marked: bool| {
        let name = name.to_ascii_lowercase();
        let ending = name.rsplit(['-', '_']).next().unwrap_or_default();
        if is_marked || !PUBLIC_ENDINGS.contains(&ending) {
            let sensitive = is_marked || SECRET_NAMES.iter().any(|it| name.contains(it));
            let long = value.split([' ', ';']).filter(|text| text.len() >= SHORTEST_SECRET);
            words.extend(long.map(|text| Word { text: text.into(), sensitive }));
        }
    };
    for (name, value) in request.headers() {
        add(name.as_str(), &String::from_utf8_lossy(value.as_bytes()), value.is_sensitive());
    }
    request.url().query_pairs().for_each(|(name, value)| add(&name, &value, false));
    // A reply that quotes the URL has its parameters as they were sent.
    let sent = request.url().query().unwrap_or_default().split('&');
    sent.filter_map(|pair| pair.split_once('=')).for_each(|(name, value)| add(name, value, false));
    if with_body {
        // In a form and in JSON alike, a value follows its name.
        let text = String::from_utf8_lossy(body(request));
        let parts =
            || text.split(['&', '=', '"', ':', ',', '{', '}', ' ']).filter(|it| !it.is_empty());
        parts().zip(parts().skip(1)).for_each(|(name, value)| add(name, value, false));
    }
    words
}
