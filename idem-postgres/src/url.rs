//! From a URL to a pool. No error here quotes anything that could contain a password.

use std::collections::HashMap;
use std::error::Error as _;
use std::time::Duration;

use deadpool_postgres::{Manager, ManagerConfig, Pool, PoolBuilder, Runtime};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;

use crate::hosts::Hosts;
use crate::tls;
use crate::url_settings::{Settings, UrlError};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// The options that are read here, and not by the driver.
const OURS: &str = "channel_binding host hostaddr port sslmode sslrootcert";

/// libpq's options that nothing here honours. Any other unknown name could be part of a password.
const REFUSED: &str = "client_encoding fallback_application_name gssdelegation gssencmode gsslib \
    keepalives_count krbsrvname max_protocol_version min_protocol_version oauth_client_id \
    oauth_client_secret oauth_issuer oauth_scope passfile replication require_auth requirepeer \
    scram_client_key scram_server_key service sslcompression sslkeylogfile";

/// A pool's builder for a `postgres://` URL, which follows `sslmode` and `sslrootcert` (or
/// `PGSSLMODE` and `PGSSLROOTCERT`) as libpq does, and is stricter where it differs.
///
/// Root certificates and `PGPASSWORD` are read now, and nothing connects yet. Each of the URL's hosts
/// has its `connect_timeout` to answer, or else five seconds, and the pool's `create_timeout` is the sum.
///
/// # TLS
///
/// It uses rustls with ring, which has no post-quantum key exchange.
///
/// | `sslmode` | encrypts | checks the chain | checks the host's name |
/// |---|---|---|---|
/// | `disable` | never | no | no |
/// | `allow` | if the server refuses a plain connection | if there is a root file | no |
/// | `prefer` (default) | if the server offers TLS, and `pg_hba.conf` allows it | if there is a root file | no |
/// | `require` | always | if there is a root file | no |
/// | `verify-ca` | always | always | no |
/// | `verify-full` | always | always | yes |
///
/// - The root file is the PEM file that `sslrootcert` names, or else `~/.postgresql/root.crt`
///   (`%APPDATA%\postgresql\root.crt` on Windows).
/// - `sslrootcert=system` takes the system's roots, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`. It
///   makes `verify-full` the default, and refuses any other mode.
/// - `PGCHANNELBINDING` stands in for a missing `channel_binding`.
/// - A Unix socket is never encrypted, even under `require`.
///
/// It is stricter than libpq in these cases:
///
/// | case | libpq | here |
/// |---|---|---|
/// | `prefer`, and the handshake or the root file fails | goes on without TLS | fails |
/// | the file that `sslrootcert` names is missing, below `verify-ca` | checks nothing | fails |
/// | `verify-ca` or `verify-full` on a Unix socket | checks nothing | fails |
/// | `require` or above, on a socket in a list that also has TCP hosts | connects | skips the socket |
/// | the host is only in the certificate's common name | accepts it | needs a subject alternative name |
/// | the server's certificate is an authority's, as `openssl req -x509` makes by default | accepts it as its own root | fails if the chain is checked |
/// | an X.509 version 1 certificate | accepts it | fails if there is a root file to check it against |
/// | a key that ring lacks, such as P-521 | accepts it | fails in every mode that uses TLS |
/// | `sslcert`, `sslkey`, `sslcrl`, any other `ssl…` option, `requiressl`, their variables, or `~/.postgresql/root.crl` | uses them | fails, unless TLS is off |
///
/// No client certificate is sent, not even one in `~/.postgresql`. For that, build the pool yourself.
///
/// # The rest of the URL
///
/// - `?host=` and `?port=` replace the hosts and ports before the `/`. Each can be a list, with commas.
/// - Hosts are tried in turn. The addresses of one name share its `connect_timeout`, and 0 means five
///   seconds. The last host has what is left of the pool's `create_timeout`.
/// - `PGPASSWORD` stands in for a missing or empty password.
/// - Of a repeated option, the last counts.
///
/// It also honours `user`, `password`, `dbname`, `hostaddr`, `options`, `application_name`, `channel_binding`,
/// `target_session_attrs` (`any`, `read-write` or `read-only`), `load_balance_hosts`, `tcp_user_timeout`,
/// `keepalives`, `keepalives_idle`, `keepalives_interval` and `keepalives_retries`. Any other of libpq's options
/// is refused by name. An unknown one is refused without its name, which could be part of a password.
///
/// The URL must name a host. `~/.pgpass` is not read, nor is any variable that is not named here, such
/// as `PGHOST` or `PGPORT`.
///
/// # Errors
/// The URL is not valid, the root certificates that it needs cannot be read, or it has an option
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
    if config.get_password().is_none_or(<[u8]>::is_empty)
        && let Some(password) = settings.get("password")
    {
        config.password(password.as_encoded_bytes());
    }
    let limit = config.get_connect_timeout().copied().unwrap_or(CONNECT_LIMIT);
    let configs = servers(&config, &settings)?;
    let total = limit.saturating_mul(configs.len().try_into().unwrap_or(u32::MAX));
    let hosts = Hosts { connector: tls::connector(&configs, &settings)?, configs, limit };
    let builder = Pool::builder(Manager::from_connect(config, hosts, ManagerConfig::default()));
    Ok(builder.runtime(Runtime::Tokio1).create_timeout(Some(total)))
}

/// Takes out the servers, which the driver would add to one list, and the TLS options, most of which
/// it would refuse. The last of a name counts.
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
    let server =
        if login.is_empty() { server.split_once("//").unwrap_or_default().1 } else { server };
    let (server, name) = server.split_once('/').unwrap_or((server, ""));
    let decode = |text: &str| match percent_decode_str(text).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(UrlError::malformed("a host or an option is not UTF-8")),
    };

    let listed: Option<(Vec<_>, Vec<_>)> = server.split(',').map(host_and_port).collect();
    let (hosts, ports) = listed.ok_or_else(|| {
        UrlError::malformed("a host in brackets is not [ADDRESS] or [ADDRESS]:PORT")
    })?;
    let mut settings = HashMap::from([
        ("host".into(), decode(&hosts.join(","))?),
        ("port".into(), decode(&ports.join(","))?),
    ]);
    let mut others = Vec::new();
    for option in query.split_terminator('&') {
        let (name, value) = option.split_once('=').ok_or_else(|| UrlError::malformed(BROKEN))?;
        if value.contains("sslmode=") || value.contains("sslrootcert=") {
            return Err(UrlError::malformed("a TLS option has run into the option before it"));
        }
        let name = decode(name)?;
        if REFUSED.split(' ').any(|refused| refused == name) {
            return Err(UrlError::new(format!("the URL's option {name} is not supported")));
        } else if OURS.split(' ').chain(tls::UNSUPPORTED).any(|known| known == name) {
            settings.insert(name, decode(value)?);
        } else {
            others.push(option);
        }
    }
    let login = if login.is_empty() { "postgres://" } else { login };
    Ok((format!("{login}/{name}?{}", others.join("&")), Settings(settings)))
}

fn host_and_port(server: &str) -> Option<(&str, &str)> {
    let Some(rest) = server.strip_prefix('[') else {
        return Some(server.split_once(':').unwrap_or((server, "")));
    };
    let (host, port) = rest.split_once(']')?;
    Some((host, if port.is_empty() { port } else { port.strip_prefix(':')? }))
}

/// `shared`, once for each server.
fn servers(shared: &Config, settings: &Settings) -> Result<Vec<Config>, UrlError> {
    let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|name| {
        let list = settings.0.get(name).filter(|list| !list.is_empty());
        list.map_or(Vec::new(), |list| list.split(',').collect())
    });
    let count = hosts.len().max(addresses.len()).max(1);
    if [hosts.len(), addresses.len()].iter().any(|length| ![0, count].contains(length))
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(UrlError::malformed("its lists of host, hostaddr and port differ in length"));
    }
    let invalid = |name| UrlError::malformed(&format!("invalid value for option `{name}`"));
    let server = |n: usize| {
        let [host, address, port] =
            [hosts.get(n), addresses.get(n), ports.get(n).or(ports.first())]
                .map(|part| part.copied().filter(|part| !part.is_empty()));
        let mut config = shared.clone();
        // The driver starts no TLS handshake without a host's name, so the address stands in for
        // one.
        config.host(host.or(address).ok_or_else(|| UrlError::malformed("it names no host"))?);
        config.port(port.unwrap_or("5432").parse().map_err(|_| invalid("port"))?);
        if let Some(address) = address {
            config.hostaddr(address.parse().map_err(|_| invalid("hostaddr"))?);
        }
        Ok(config)
    };
    (0..count).map(server).collect()
}

const BROKEN: &str = "it has an unknown option, or a broken one";

fn parse(url: &str) -> Result<Config, UrlError> {
    let config = url.parse::<Config>().map_err(|error| {
        // Only "invalid value for" is passed on, since it names an option from a fixed list. The
        // driver's other messages can quote the URL.
        let cause = error.source().map(ToString::to_string);
        let cause = cause.filter(|cause| cause.starts_with("invalid value for"));
        UrlError::malformed(cause.as_deref().unwrap_or(BROKEN))
    })?;
    // The server's errors quote the user and the database, so a password that has run into either
    // would be shown.
    if [config.get_user(), config.get_dbname()].iter().flatten().any(|name| name.contains('=')) {
        return Err(UrlError::malformed(
            "an option has run into the name of the user or the database",
        ));
    }
    Ok(config)
}
