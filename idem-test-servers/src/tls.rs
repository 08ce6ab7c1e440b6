//! A throwaway server with a certificate of its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio_postgres::Client;
use x509_cert::der::{Decode, Encode};

use crate::{Cluster, connect, installed, try_until};

const ACCESS: &str = "local all all password
hostnossl all tls_only all reject
hostssl all plain_only all reject
host all all all password";

/// A [`Cluster`] that offers TLS, with a certificate for `localhost` and not for `127.0.0.1`.
///
/// It also has a Unix socket in its data folder, and two more superusers with the same password:
/// `tls_only` and `plain_only`.
#[derive(Debug)]
pub struct TlsCluster {
    /// The server.
    pub cluster: Cluster,
    /// A connection to it, without TLS.
    pub client: Client,
    roots: TempDir,
}

impl TlsCluster {
    /// Makes the certificates, and starts the server with `settings` as [`Cluster::start`] does.
    ///
    /// # Errors
    ///
    /// If no server is installed, or it does not take the certificate.
    pub async fn start(settings: &[(&str, &str)]) -> Result<Self> {
        Self::start_with(settings, |certificate| Ok(certificate.pem())).await
    }

    /// [`start`](Self::start) with a certificate of X.509 version 1, as Citus makes. Its signature
    /// is not valid.
    ///
    /// # Errors
    ///
    /// As [`start`](Self::start).
    pub async fn start_with_version_1(settings: &[(&str, &str)]) -> Result<Self> {
        Self::start_with(settings, version_1).await
    }

    async fn start_with(
        settings: &[(&str, &str)],
        pem: fn(&rcgen::Certificate) -> Result<String>,
    ) -> Result<Self> {
        let roots = tempfile::tempdir()?;
        let (right, wrong) = (authority("right")?, authority("wrong")?);
        fs::write(roots.path().join("right.crt"), right.pem())?;
        fs::write(roots.path().join("wrong.crt"), wrong.pem())?;
        let key = KeyPair::generate()?;
        let certificate = CertificateParams::new(["localhost".into()])?.signed_by(&key, &right)?;

        let cluster = Cluster::start(&[settings, &[("unix_socket_directories", ".")]].concat())?;
        let owner = cluster.data_dir().metadata()?;
        for (name, text) in [
            ("server.crt", pem(&certificate)?),
            ("server.key", key.serialize_pem()),
            ("pg_hba.conf", ACCESS.into()),
            ("postgresql.auto.conf", "ssl = on".into()),
        ] {
            let path = cluster.data_dir().join(name);
            fs::write(&path, text)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            chown(&path, Some(owner.uid()), Some(owner.gid()))?;
        }

        let url = url::Url::parse(cluster.url())?;
        let password = url.password().context("the cluster has no password")?;
        let client = connect(cluster.url()).await?;
        for role in ["tls_only", "plain_only"] {
            let sql = format!("CREATE ROLE {role} SUPERUSER LOGIN PASSWORD '{password}'");
            client.batch_execute(&sql).await?;
        }
        client.batch_execute("SELECT pg_reload_conf()").await?;
        // The server passes the signal on once it has loaded the files itself.
        let is_on = async || Ok(client.query_one("SHOW ssl", &[]).await?.get::<_, &str>(0) == "on");
        try_until("PostgreSQL has turned TLS on", is_on).await?;
        Ok(Self { cluster, client, roots })
    }

    /// The superuser's URL, with `host` as the server's name and `options` after the `?`.
    pub fn url(&self, host: &str, options: &str) -> String {
        format!("{}?{options}", self.cluster.url().replace("127.0.0.1", host))
    }

    /// A temporary folder with `right.crt`, the authority that signed the server's certificate, and
    /// `wrong.crt`, another one.
    pub fn roots(&self) -> &Path {
        self.roots.path()
    }

    /// The installed `psql`, to compare with.
    ///
    /// # Errors
    ///
    /// If PostgreSQL's programs are not found.
    pub fn psql() -> Result<Command> {
        let bin = installed::find()?.context("found no PostgreSQL programs")?;
        // The folder may hold only links to the server's programs.
        Ok(Command::new(bin.join("postgres").canonicalize()?.with_file_name("psql")))
    }
}

fn version_1(certificate: &rcgen::Certificate) -> Result<String> {
    let mut old = x509_cert::Certificate::from_der(certificate.der())?;
    (old.tbs_certificate.version, old.tbs_certificate.extensions) = (x509_cert::Version::V1, None);
    let lines = Vec::from_iter(old.to_der()?.chunks(48).map(|line| BASE64_STANDARD.encode(line)));
    Ok(format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n")))
}

fn authority(name: &str) -> Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}
