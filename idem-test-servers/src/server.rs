//! Chooses and starts the server that the test databases of one process share.

use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use url::Url;

use crate::cluster::{Cluster, INSTALL_HINT};
use crate::{installed, variable};

const DEFAULT_IMAGE: &str = "postgres:18";

static SERVER: OnceLock<Result<Server>> = OnceLock::new();

/// Whether the shared server is one that the environment names, and so outlives this process.
pub(crate) fn is_given() -> bool {
    matches!(SERVER.get(), Some(Ok(Server::Given(_))))
}

/// The shared server's URL. The first call blocks while it starts; a failure is not tried again.
pub(crate) fn url() -> Result<Url> {
    match SERVER.get_or_init(Server::choose) {
        Ok(Server::Given(url)) => Ok(url.clone()),
        Ok(Server::Cluster(cluster)) => Ok(cluster.url().parse()?),
        #[cfg(feature = "docker")]
        Ok(Server::Container(container)) => Ok(container.url.parse()?),
        Err(error) => Err(anyhow!("{error:#}")),
    }
}

enum Server {
    Given(Url),
    Cluster(Cluster),
    #[cfg(feature = "docker")]
    Container(Box<crate::container::Container>),
}

impl Server {
    fn choose() -> Result<Self> {
        if let Some(url) = variable("IDEM_TEST_POSTGRES_URL") {
            Self::given(&url).context(
                "IDEM_TEST_POSTGRES_URL must look like postgres://user:password@host:port/database",
            )
        } else if let Some(image) = variable("IDEM_TEST_POSTGRES_IMAGE") {
            Self::container(&image)
                .with_context(|| format!("cannot start IDEM_TEST_POSTGRES_IMAGE ({image:?})"))
        } else if installed::find()?.is_some() {
            Cluster::start(&[]).map(Self::Cluster)
        } else {
            Self::last_resort()
        }
    }

    fn given(url: &str) -> Result<Self> {
        let url = Url::parse(url)?;
        ensure!(matches!(url.scheme(), "postgres" | "postgresql"), "it has another scheme");
        ensure!(url.has_host(), "it has no host");
        // That parameter would override the path, and send every test to the same database.
        ensure!(url.query_pairs().all(|(name, _)| name != "dbname"), "it has a dbname parameter");
        Ok(Self::Given(url))
    }

    #[cfg(feature = "docker")]
    fn container(image: &str) -> Result<Self> {
        let container = crate::BACKGROUND.block_on(crate::container::Container::start(image))?;
        Ok(Self::Container(Box::new(container)))
    }

    #[cfg(not(feature = "docker"))]
    fn container(_: &str) -> Result<Self> {
        anyhow::bail!("this build cannot run `docker`; test with `--workspace --all-features`")
    }

    fn last_resort() -> Result<Self> {
        Self::container(DEFAULT_IMAGE).map_err(|error| {
            anyhow!(
                "these tests need PostgreSQL, and found none. Do one of these:\n\
                 - {INSTALL_HINT}\n\
                 - install and start Docker, so that it can run {DEFAULT_IMAGE}\n\
                 - set IDEM_TEST_POSTGRES_URL to a server where the tests may create databases and roles\n\
                 Docker was tried: {error:#}"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn with_no_server_at_all_the_error_says_what_to_install() {
        // Docker is hidden through the environment, which only a new process can be given safely.
        if variable("IDEM_LAB_CHILD").is_some() {
            return eprintln!("{}", Server::last_resort().err().unwrap());
        }
        let empty = tempfile::tempdir().unwrap();
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["with_no_server_at_all", "--nocapture"])
            .env("IDEM_LAB_CHILD", "1")
            .env("PATH", empty.path())
            .output()
            .unwrap();

        let message = String::from_utf8_lossy(&output.stderr);
        for advice in [
            "apt install postgresql",
            "start Docker",
            "IDEM_TEST_POSTGRES_URL",
            "cannot run `docker`",
        ] {
            assert!(message.contains(advice), "no {advice:?} in: {message}");
        }
    }
}
