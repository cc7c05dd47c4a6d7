//! node.toml. config/node.toml explains each setting.

use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::str::FromStr;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::Home;
use crate::model::time::Period;

const FILE: &str = "node.toml";

/// `host:port`, where the host need not resolve yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(String);

#[derive(Debug, thiserror::Error)]
#[error("expected a host and a port, like hub.example.com:7400, 192.0.2.1:7400 or [2001:db8::1]:7400")]
pub struct BadAddress;

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let (host, port) = text.rsplit_once(':').ok_or(BadAddress)?;
        let is_name = (1..=253).contains(&host.len())
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let sound =
            port.parse::<u16>().is_ok_and(|port| port > 0) && (is_name || text.parse::<SocketAddr>().is_ok());
        if sound { Ok(Self(text.to_owned())) } else { Err(BadAddress) }
    }
}

impl TryFrom<String> for Address {
    type Error = BadAddress;

    fn try_from(text: String) -> Result<Self, BadAddress> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A peer that this node dials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Uplink {
    pub address: Address,
}

/// `init` and `join` write only the addresses, so the other defaults follow the program's version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Option<SocketAddr>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub advertise: Vec<Address>,
    #[serde(skip_serializing)]
    pub slots: NonZeroUsize,
    #[serde(skip_serializing)]
    pub output_bytes: u64,
    #[serde(skip_serializing)]
    pub grace: Period,
    #[serde(skip_serializing)]
    pub pass_env: Vec<String>,
    #[serde(skip_serializing)]
    pub watchdog: Period,
    #[serde(rename = "uplink", skip_serializing_if = "Vec::is_empty")]
    pub uplinks: Vec<Uplink>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: None,
            advertise: Vec::new(),
            slots: const { NonZeroUsize::new(16).expect("16 is not zero") },
            output_bytes: 16 * 1024 * 1024,
            grace: Period::seconds(5),
            pass_env: Vec::new(),
            watchdog: Period::seconds(30),
            uplinks: Vec::new(),
        }
    }
}

impl Config {
    /// Where others can dial this node, which is bound to `bound`.
    pub fn addresses(&self, bound: SocketAddr) -> Vec<String> {
        match self.listen {
            None => Vec::new(),
            Some(_) if !self.advertise.is_empty() => self.advertise.iter().map(Address::to_string).collect(),
            Some(listen) if listen.ip().is_unspecified() => {
                vec![format!("{}:{}", crate::runner::system::hostname(), bound.port())]
            }
            Some(listen) => vec![SocketAddr::new(listen.ip(), bound.port()).to_string()],
        }
    }
}

impl Home {
    pub fn config(&self) -> anyhow::Result<Config> {
        let path = self.0.join(FILE);
        let text =
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        toml::from_str(&text).with_context(|| format!("{} is not valid", path.display()))
    }

    /// Uplinks are written inline, so that a setting appended to the file is not taken for one of theirs.
    pub(super) fn write_config(&self, config: &Config) -> anyhow::Result<()> {
        let lines =
            toml::Table::try_from(config)?.into_iter().map(|(key, value)| format!("{key} = {value}\n"));
        let text: String =
            ["# The agent reads this file as it starts.\n".to_owned()].into_iter().chain(lines).collect();
        self.write(FILE, text.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotated_file_states_the_defaults() {
        let config: Config = toml::from_str(include_str!("../../config/node.toml")).unwrap();
        assert_eq!(config, Config::default());
    }
}
