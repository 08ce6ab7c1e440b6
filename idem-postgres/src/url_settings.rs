//! The options of a URL that are read here and not by the driver, and why one is refused.

use std::collections::HashMap;
use std::ffi::OsString;

/// Why [`pool_builder`](crate::pool_builder) refused a URL. It quotes no part of it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UrlError(String);

impl UrlError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(crate) fn malformed(cause: &str) -> Self {
        Self(format!(
            "the PostgreSQL URL is not valid: {cause}; write postgres://USER:PASSWORD@HOST:PORT/NAME?OPTION=VALUE, with any @, &, ? or % in a password or a value as %40, %26, %3F or %25"
        ))
    }
}

/// The URL's options that are read here, over the environment's.
pub(crate) struct Settings(pub HashMap<String, String>);

impl Settings {
    pub(crate) fn get(&self, name: &str) -> Option<OsString> {
        self.0.get(name).map(OsString::from).or_else(|| std::env::var_os(Self::variable(name)))
    }

    pub(crate) fn variable(name: &str) -> String {
        format!("PG{}", name.replace('_', "").to_uppercase())
    }
}
