//! Whether and how a connection is encrypted: libpq's rules, on rustls.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use deadpool_postgres::{ConfigConnectImpl, Connect};
use futures_util::future::BoxFuture;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore, crypto};
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config, NoTls, error::SqlState};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::url_settings::{Settings, UrlError};
use crate::verifier::Verifier;

/// libpq's other TLS options. To ignore one could give less than its user counts on.
pub(crate) const UNSUPPORTED: [&str; 12] = [
    "requiressl",
    "ssl",
    "ssl_max_protocol_version",
    "ssl_min_protocol_version",
    "sslcert",
    "sslcertmode",
    "sslcrl",
    "sslcrldir",
    "sslkey",
    "sslnegotiation",
    "sslpassword",
    "sslsni",
];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    fn parse(name: &OsStr) -> Result<Self, UrlError> {
        Ok(match name.to_str() {
            Some("disable") => Self::Disable,
            Some("allow") => Self::Allow,
            Some("prefer") => Self::Prefer,
            Some("require") => Self::Require,
            Some("verify-ca") => Self::VerifyCa,
            Some("verify-full") => Self::VerifyFull,
            _ => Err(UrlError::new(
                "sslmode (or PGSSLMODE) must be disable, allow, prefer, require, verify-ca or verify-full",
            ))?,
        })
    }
}

pub(crate) fn connector(
    servers: &[Config],
    settings: &Settings,
) -> Result<Box<dyn Connect>, UrlError> {
    let root = settings.get("sslrootcert").filter(|root| !root.is_empty());
    let system = root.as_deref() == Some("system".as_ref());
    let default = if system { Mode::VerifyFull } else { Mode::Prefer };
    let mode = settings.get("sslmode").map_or(Ok(default), |name| Mode::parse(&name))?;
    if system && mode != Mode::VerifyFull {
        return Err(UrlError::new(
            "sslrootcert=system needs sslmode=verify-full, since anyone can get a certificate from those authorities",
        ));
    }

    let local = servers.iter().all(|server| {
        server.get_hostaddrs().is_empty() && !matches!(server.get_hosts(), [Host::Tcp(_)])
    });
    if local && mode >= Mode::VerifyCa {
        return Err(UrlError::new(
            "a Unix socket has no TLS, so its server cannot be verified; add sslmode=disable",
        ));
    }
    let plain = local || mode == Mode::Disable;

    let is_set = |name: &&&str| settings.get(name).is_some_and(|value| !value.is_empty());
    // These two are older ways to ask for TLS, and in libpq overrule PGSSLMODE=disable.
    let matters = |name: &&&str| !plain || ["requiressl", "ssl"].contains(name);
    if let Some(name) = UNSUPPORTED.iter().filter(matters).find(is_set) {
        let variable = Settings::variable(name);
        return Err(UrlError::new(format!(
            "the TLS option {name} (or {variable}) is not supported"
        )));
    }
    if plain {
        return Ok(Box::new(ConfigConnectImpl { tls: NoTls }));
    }
    let roots = if system { Some(system_roots()?) } else { file_roots(root.map(PathBuf::from))? };
    if roots.is_none() && mode >= Mode::VerifyCa {
        return Err(UrlError::new(
            "this sslmode needs a root certificate; name its file with sslrootcert, save it as ~/.postgresql/root.crt, or use sslrootcert=system",
        ));
    }

    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds far faster")]
    let provider = crypto::ring::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { roots, checks_name: mode == Mode::VerifyFull, algorithms };
    let tls = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|error| UrlError::new(format!("cannot set up TLS: {error}")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    let connect = ConfigConnectImpl { tls: MakeRustlsConnect::new(tls) };
    Ok(Box::new(Connector { mode, connect }))
}

fn system_roots() -> Result<RootCertStore, UrlError> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs) {
        (0, _) => Err(UrlError::new("sslrootcert=system found no root certificate on this system")),
        _ => Ok(roots),
    }
}

fn file_roots(named: Option<PathBuf>) -> Result<Option<RootCertStore>, UrlError> {
    let (path, what) = match (named, in_home("root.crt")) {
        // In a mistyped URL the password can run into the path, so that is not shown.
        (Some(path), _) => (path, "the file that sslrootcert (or PGSSLROOTCERT) names"),
        (None, Some(path)) => (path, "~/.postgresql/root.crt"),
        (None, None) => return Ok(None),
    };
    if in_home("root.crl").is_some() {
        return Err(UrlError::new("the revocation list ~/.postgresql/root.crl is not supported"));
    }
    read_roots(&path)
        .map(Some)
        .map_err(|cause| UrlError::new(format!("cannot use {what}: {cause}")))
}

fn read_roots(path: &Path) -> Result<RootCertStore, Box<dyn std::error::Error>> {
    let pem = std::fs::read(path)?;
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.strip_prefix(BOM).unwrap_or(&pem)) {
        let added = certificate.ok().and_then(|certificate| roots.add(certificate).ok());
        added.ok_or("it contains a broken certificate")?;
    }
    if roots.is_empty() { Err("it contains no PEM certificate".into()) } else { Ok(roots) }
}

const BOM: &[u8] = "\u{feff}".as_bytes();

/// A file in libpq's own folder, if it is there.
fn in_home(name: &str) -> Option<PathBuf> {
    let folder = if cfg!(windows) {
        PathBuf::from(std::env::var_os("APPDATA")?).join("postgresql")
    } else {
        std::env::home_dir()?.join(".postgresql")
    };
    Some(folder.join(name)).filter(|path| path.symlink_metadata().is_ok())
}

/// Adds the second attempt of `allow` and `prefer`, which the driver lacks.
struct Connector {
    mode: Mode,
    connect: ConfigConnectImpl<MakeRustlsConnect>,
}

impl Connect for Connector {
    fn connect(
        &self,
        config: &Config,
    ) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        let mut config = config.clone();
        let mut attempt = move |mode| self.connect.connect(config.ssl_mode(mode));
        let is_barred = |error: &tokio_postgres::Error| {
            error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        };
        Box::pin(async move {
            let (first, second) = match self.mode {
                Mode::Allow => match attempt(SslMode::Disable).await {
                    Err(error) if error.code().is_some() => (error, SslMode::Prefer),
                    other => return other,
                },
                // libpq also tries without TLS after a failed handshake, and this does not. A
                // certificate that only rustls refuses would then cost the encryption, unnoticed.
                Mode::Prefer => match attempt(SslMode::Prefer).await {
                    Err(error) if is_barred(&error) => (error, SslMode::Disable),
                    other => return other,
                },
                _ => return attempt(SslMode::Require).await,
            };
            attempt(second).await.map_err(|error| if is_barred(&error) { first } else { error })
        })
    }
}
