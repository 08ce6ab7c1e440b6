//! A throwaway server in a container.

use std::process::Command;

use anyhow::{Context, Result};
use testcontainers::bollard::models::PortBinding;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};

use crate::cluster::FAST_SETTINGS;
use crate::watchdog::Watchdog;
use crate::{client, random_token, try_until};

// The engine may still be creating the container for a process that was killed.
const REMOVE: &str =
    r#"docker container inspect "$1" || sleep 2; docker rm --force --volumes "$1""#;

/// A running container of an image that behaves like the official `postgres` one.
pub(crate) struct Container {
    pub(crate) url: String,
    _container: ContainerAsync<GenericImage>,
    _watchdog: Watchdog,
}

impl Container {
    pub(crate) async fn start(image: &str) -> Result<Self> {
        // testcontainers removes a container only on drop, so the watchdog needs this command.
        Command::new("docker").arg("--version").output().context("cannot run `docker`")?;
        let name = format!("idem-pg-{}", random_token());
        let watchdog = Watchdog::spawn(REMOVE, &name).context("cannot run /bin/sh")?;

        let password = random_token();
        let (repository, tag) = repository_and_tag(image);
        let settings = FAST_SETTINGS.map(|(name, value)| format!("--{name}={value}"));
        let container = GenericImage::new(repository, tag)
            .with_container_name(name)
            .with_env_var("POSTGRES_PASSWORD", &password)
            .with_env_var("POSTGRES_HOST_AUTH_METHOD", "password")
            .with_env_var("POSTGRES_INITDB_ARGS", "--encoding=UTF8 --no-sync")
            .with_cmd(["postgres".to_owned()].into_iter().chain(settings))
            .with_host_config_modifier(|host| {
                let loopback = PortBinding { host_ip: Some("127.0.0.1".into()), host_port: None };
                host.publish_all_ports = Some(false);
                host.port_bindings = Some([("5432/tcp".into(), Some(vec![loopback]))].into());
            })
            .start()
            .await?;

        match wait_until_ready(&container, &password).await {
            Ok(url) => Ok(Self { url, _container: container, _watchdog: watchdog }),
            Err(error) => {
                let log = container.stderr_to_vec().await.unwrap_or_default();
                anyhow::bail!("{error:#}\n{}", String::from_utf8_lossy(&log))
            }
        }
    }
}

// The log cannot tell: the official image first reports a set-up server, without TCP, as ready.
async fn wait_until_ready(
    container: &ContainerAsync<GenericImage>,
    password: &str,
) -> Result<String> {
    let port = container.get_host_port_ipv4(5432).await?;
    let url = format!("postgres://postgres:{password}@127.0.0.1:{port}/postgres");
    let connects = async || match client::connect(&url).await {
        Ok(_) => Ok(true),
        Err(_) if container.is_running().await? => Ok(false),
        Err(error) => Err(error.context("the container has stopped")),
    };
    try_until("the container accepts connections", connects).await?;
    Ok(url)
}

fn repository_and_tag(image: &str) -> (&str, &str) {
    // A colon before a slash belongs to a registry's port.
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, "latest"))
}
