//! From a URL to a pool. No error here quotes anything that could hold a password.

use std::collections::HashMap;
use std::error::Error as _;
use std::ffi::OsString;
use std::time::Duration;

use deadpool_postgres::{Pool, PoolBuilder, Runtime};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;

use crate::tls;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// A pool's builder for a `postgres://` URL, which follows `sslmode` and `sslrootcert` (or
/// `PGSSLMODE` and `PGSSLROOTCERT`) as libpq does, and is stricter where it differs.
///
/// Root certificates are read now, and nothing connects yet. Making a connection may take the URL's
/// `connect_timeout`, or else five seconds.
///
/// # Errors
/// The URL is not valid, the root certificates that it needs cannot be read, or it has a TLS option
/// that is not supported, such as a client certificate or a revocation list.
pub fn pool_builder(url: &str) -> Result<PoolBuilder, UrlError> {
    let (rest, settings) = split(url)?;
    let mut config = parse(&rest)?;
    if let Some(binding) = settings.get("channel_binding") {
        config.channel_binding(match binding.to_str() {
            Some("disable") => ChannelBinding::Disable,
            Some("prefer") => ChannelBinding::Prefer,
            Some("require") => ChannelBinding::Require,
            _ => Err(UrlError::new("channel_binding must be disable, prefer or require"))?,
        });
    }
    // The driver's own timeout covers the socket only, and not a server that accepts and is silent.
    let limit = config.get_connect_timeout().copied().unwrap_or(CONNECT_LIMIT);
    let builder = Pool::builder(tls::manager(config, &settings)?);
    Ok(builder.runtime(Runtime::Tokio1).create_timeout(Some(limit)))
}

/// Why [`pool_builder`] refused a URL. It quotes no part of it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UrlError(String);

impl UrlError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    fn malformed(cause: &str) -> Self {
        Self(format!(
            "the PostgreSQL URL is not valid: {cause}; write postgres://USER:PASSWORD@HOST:PORT/NAME?OPTION=VALUE, with any @, &, ? or % in a password or a value as %40, %26, %3F or %25"
        ))
    }
}

/// The URL's TLS options, over the environment's.
pub(crate) struct Settings(HashMap<String, String>);

impl Settings {
    pub(crate) fn get(&self, name: &str) -> Option<OsString> {
        self.0.get(name).map(OsString::from).or_else(|| std::env::var_os(Self::variable(name)))
    }

    pub(crate) fn variable(name: &str) -> String {
        format!("PG{}", name.replace('_', "").to_uppercase())
    }
}

/// Takes out the TLS options, most of which the driver would refuse. The last of a name counts.
fn split(url: &str) -> Result<(String, Settings), UrlError> {
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(UrlError::malformed("it has another scheme"));
    }
    // The driver ends the password at the first @, wherever that is. It would look up the rest of a
    // password as a host, or take the options before an @ for a password.
    let (login, server) = url.split_at(url.find('@').map_or(0, |at| at + 1));
    if server.contains('@') || login.split_once('?').is_some_and(|(_, rest)| rest.contains('=')) {
        return Err(UrlError::malformed("it has an @ in a password or an option"));
    }
    let (server, query) = server.split_once('?').unwrap_or((server, ""));
    let decode = |text| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(UrlError::malformed("an option is not UTF-8")),
    };

    let (mut others, mut settings) = (Vec::new(), HashMap::new());
    for option in query.split_terminator('&') {
        let (name, value) = option.split_once('=').ok_or_else(|| UrlError::malformed(BROKEN))?;
        if value.contains("sslmode=") || value.contains("sslrootcert=") {
            return Err(UrlError::malformed("a TLS option has run into the option before it"));
        }
        let name = decode(name)?;
        let known = ["sslmode", "sslrootcert", "channel_binding"];
        if known.iter().chain(&tls::UNSUPPORTED).any(|known| *known == name) {
            settings.insert(name, decode(value)?);
        } else {
            others.push(option);
        }
    }
    Ok((format!("{login}{server}?{}", others.join("&")), Settings(settings)))
}

const BROKEN: &str = "it has an unknown option, or a broken one";

fn parse(url: &str) -> Result<Config, UrlError> {
    let config = url.parse::<Config>().map_err(|error| {
        // This one names an option from a fixed list. The others can quote the URL.
        let cause = error.source().map(ToString::to_string);
        let cause = cause.filter(|cause| cause.starts_with("invalid value for"));
        UrlError::malformed(cause.as_deref().unwrap_or(BROKEN))
    })?;
    // The server's errors quote both names.
    if [config.get_user(), config.get_dbname()].iter().flatten().any(|name| name.contains('=')) {
        return Err(UrlError::malformed(
            "an option has run into the name of the user or the database",
        ));
    }
    Ok(config)
}
