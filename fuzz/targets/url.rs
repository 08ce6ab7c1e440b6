//! A PostgreSQL URL, against tokio-postgres's reading. Each `$` in the input stands for a secret.
//!
//! The module `tls` is a stand-in, so no URL can make this read a file or open a socket.

#![no_main]

#[path = "../../idem-postgres/src/hosts.rs"]
mod hosts;
#[path = "../../idem-postgres/src/url.rs"]
mod url;
#[path = "../../idem-postgres/src/url_settings.rs"]
mod url_settings;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::Host;

const SECRET: &str = "Zq7Xw";

libfuzzer_sys::fuzz_target!(|input: &str| {
    // A password that was pasted without its escapes is shown nowhere, and is never taken for a host.
    let pasted = read(&format!("postgres://ana:{SECRET}{input}{SECRET}@db/shop"));
    assert!(!format!("{pasted:?}").contains(SECRET), "{pasted:?}");

    let url = input.replace('$', SECRET);
    let decoded = percent_decode_str(&url).decode_utf8_lossy();
    let has = |names: &[&str]| names.iter().any(|name| decoded.contains(name));
    // idem follows libpq in these, and the driver does not.
    let has_own_servers =
        has(&["host=", "hostaddr=", "port="]) || url.to_lowercase().contains("%2c");
    let has_own_options = has(&["ssl", "channel_binding="]);

    match (read(&url), url.parse::<Config>()) {
        (Err(error), driver) => {
            assert!(!error.contains(SECRET), "{error}");
            if let Ok(driver) = driver
                && !(has_own_servers || has_own_options)
            {
                assert!(is_doubtful(&url, &driver), "only idem refuses it: {error}");
            }
        }
        (Ok(_), Err(error)) => {
            assert!(has_own_servers || has_own_options, "only the driver refuses it: {error:?}");
        }
        (Ok((servers, shown)), Ok(driver)) => {
            let is_password = !format!("{driver:?}").contains(SECRET);
            assert!(!(is_password && shown.contains(SECRET)), "{shown}");
            for server in &servers {
                assert_eq!(options(server), options(&driver));
                let password = driver.get_password().filter(|password| !password.is_empty());
                assert!(password.is_none() || server.get_password() == password);
            }
            if !has_own_servers {
                let ours = Vec::from_iter(servers.iter().flat_map(addresses));
                assert_eq!(ours, addresses(&driver));
            }
        }
    }
});

/// Each server's settings and the builder's `Debug` form, or both forms of the error.
fn read(url: &str) -> Result<(Vec<Config>, String), String> {
    match url::pool_builder(url) {
        Ok(builder) => Ok((tls::SERVERS.take(), format!("{builder:?}"))),
        Err(error) => Err(format!("{error} {error:?}")),
    }
}

/// Whether idem has a reason to refuse what the driver takes.
fn is_doubtful(url: &str, driver: &Config) -> bool {
    let is_url = url.starts_with("postgres://") || url.starts_with("postgresql://");
    let hosts = driver.get_hosts();
    let lacks_host = hosts.is_empty() || hosts.contains(&Host::Tcp(String::new()));
    let is_not_text = |host: &Host| matches!(host, Host::Unix(path) if path.to_str().is_none());
    let has_stray_at = url.split_once('@').is_some_and(|(login, rest)| {
        rest.contains('@') || login.contains('?') && login.contains('=')
    });
    let names = [driver.get_user(), driver.get_dbname()];
    let has_option_in_name = names.iter().flatten().any(|name| name.contains('='));
    !is_url || lacks_host || hosts.iter().any(is_not_text) || has_stray_at || has_option_in_name
}

fn addresses(config: &Config) -> Vec<(&Host, &u16)> {
    config.get_hosts().iter().zip(config.get_ports()).collect()
}

fn options(it: &Config) -> impl PartialEq + std::fmt::Debug {
    (
        [it.get_user(), it.get_dbname(), it.get_options(), it.get_application_name()],
        [it.get_connect_timeout(), it.get_tcp_user_timeout()],
        (it.get_keepalives(), it.get_keepalives_idle()),
        (it.get_keepalives_interval(), it.get_keepalives_retries()),
        (it.get_target_session_attrs(), it.get_load_balance_hosts()),
    )
}

/// Keeps the servers that the URL named, and gives a connector that cannot connect.
mod tls {
    use std::cell::RefCell;

    use deadpool_postgres::Connect;
    use futures_util::future::BoxFuture;
    use tokio::task::JoinHandle;
    use tokio_postgres::{Client, Config, Error};

    use crate::url_settings::{Settings, UrlError};

    pub const UNSUPPORTED: [&str; 2] = ["ssl", "sslcert"];

    thread_local!(pub static SERVERS: RefCell<Vec<Config>> = RefCell::default());

    pub fn connector(servers: &[Config], _: &Settings) -> Result<Box<dyn Connect>, UrlError> {
        SERVERS.set(servers.to_vec());
        Ok(Box::new(Never))
    }

    struct Never;

    impl Connect for Never {
        fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
            panic!("reading a URL must not connect")
        }
    }
}
