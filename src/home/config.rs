//! node.toml. config/node.toml explains each setting.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::str::FromStr;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::Home;
use crate::model::time::Period;
use crate::model::uplink::MIN_RATE_BYTES;

pub(super) const FILE: &str = "node.toml";
const BUDGET_PERIOD: Period = Period::days(30);
const SHORTEST_PERIOD: Period = Period::seconds(1);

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

impl Address {
    pub fn host(&self) -> &str {
        self.0.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']))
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

/// When a metered uplink connects.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Metered {
    Every(Period),
    OnSync,
}

impl TryFrom<String> for Metered {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.parse() {
            Ok(interval) if interval >= SHORTEST_PERIOD => Ok(Self::Every(interval)),
            _ if text == "on-sync" => Ok(Self::OnSync),
            _ => Err(r#"expected the time between contacts, like "1h" and at least "1s", or "on-sync""#),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Artifacts {
    Always,
    Never,
}

/// A peer that this node dials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Uplink {
    pub address: Address,
    #[serde(skip_serializing)]
    pub bytes_per_second: Option<ByteSize>,
    #[serde(skip_serializing)]
    pub budget: Option<ByteSize>,
    #[serde(skip_serializing)]
    period: Option<Period>,
    #[serde(skip_serializing)]
    pub metered: Option<Metered>,
    #[serde(skip_serializing)]
    pub artifacts: Option<Artifacts>,
}

impl Uplink {
    pub fn new(address: Address) -> Self {
        Self { address, bytes_per_second: None, budget: None, period: None, metered: None, artifacts: None }
    }

    /// What the budget is for.
    pub fn period(&self) -> Period {
        self.period.unwrap_or(BUDGET_PERIOD)
    }

    fn check(&self) -> anyhow::Result<()> {
        let too_slow = self.bytes_per_second.is_some_and(|rate| rate.0 < MIN_RATE_BYTES);
        ensure!(!too_slow, "`bytes_per_second` must be at least {MIN_RATE_BYTES}");
        ensure!(
            self.budget != Some(ByteSize(0)),
            r#"`budget` is 0; to dial only when asked, set `metered = "on-sync"`"#
        );
        ensure!(self.budget.is_some() || self.period.is_none(), "`period` needs a `budget`");
        ensure!(self.period() >= SHORTEST_PERIOD, "`period` must be at least {SHORTEST_PERIOD}");
        Ok(())
    }
}

/// `init` and `join` write only the addresses, so the other defaults follow the program's version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Option<SocketAddr>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub advertise: Vec<Address>,
    #[serde(skip_serializing)]
    pub zone: Option<String>,
    #[serde(skip_serializing)]
    pub metadata: Option<SocketAddr>,
    #[serde(skip_serializing)]
    pub http: Option<SocketAddr>,
    #[serde(skip_serializing)]
    pub http_names: Vec<String>,
    #[serde(skip_serializing)]
    pub notify: Option<String>,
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
    #[serde(skip_serializing)]
    pub keep: Period,
    #[serde(skip_serializing)]
    pub keep_runs: u64,
    #[serde(skip_serializing)]
    pub keep_assignments: u64,
    #[serde(skip_serializing)]
    pub quota: Option<bytesize::ByteSize>,
    #[serde(rename = "uplink", skip_serializing_if = "Vec::is_empty")]
    pub uplinks: Vec<Uplink>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: None,
            advertise: Vec::new(),
            zone: None,
            metadata: None,
            http: None,
            http_names: Vec::new(),
            notify: None,
            slots: const { NonZeroUsize::new(16).expect("16 is not zero") },
            output_bytes: 16 * 1024 * 1024,
            grace: Period::seconds(5),
            pass_env: Vec::new(),
            watchdog: Period::seconds(30),
            keep: Period::days(30),
            keep_runs: 10_000,
            keep_assignments: 100_000,
            quota: None,
            uplinks: Vec::new(),
        }
    }
}

/// Where clouds have their own metadata services.
fn belongs_to_clouds(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local() || address.segments()[..2] == [0xfd00, 0xec2],
    }
}

impl Config {
    fn parse(text: &str) -> anyhow::Result<Self> {
        let mut config: Self = toml::from_str(text)?;
        let mut distinct = Vec::<Uplink>::new();
        for uplink in config.uplinks {
            let address = &uplink.address;
            uplink.check().with_context(|| format!("the uplink to {address}"))?;
            match distinct.iter().find(|other| other.address == *address) {
                Some(other) => ensure!(*other == uplink, "two uplinks to {address} differ; keep one"),
                None => distinct.push(uplink),
            }
        }
        config.uplinks = distinct;
        for name in &config.http_names {
            let is_host = format!("{name}:1").parse::<Address>().is_ok_and(|address| address.host() == name);
            ensure!(is_host, "`http_names` takes names with no scheme or port, and {name:?} is not one");
        }
        if let Some(address) = config.metadata {
            ensure!(
                address.port() != 0 && !address.ip().is_unspecified() && !belongs_to_clouds(address.ip()),
                "`metadata` goes into instances' URLs, so it needs a port and one address of this machine, and not a link-local one"
            );
        }
        Ok(config)
    }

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
        Config::parse(&text).with_context(|| format!("{} is not valid", path.display()))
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

    #[test]
    fn the_annotated_uplink_is_valid() {
        let example =
            include_str!("../../config/node.toml").lines().skip_while(|line| *line != "# [[uplink]]");
        let text: Vec<_> = example.filter_map(|line| line.strip_prefix("# ")).collect();
        let uplink = Config::parse(&text.join("\n")).unwrap().uplinks.remove(0);
        assert_eq!((uplink.budget, uplink.period), (Some(ByteSize::mb(50)), Some(BUDGET_PERIOD)));
    }

    #[test]
    fn bad_uplinks_are_refused_with_the_cause() {
        for (settings, cause) in [
            ("bytes_per_second = 999", "at least 1000"),
            ("budget = 0", "`budget` is 0"),
            ("budget = 'lots'", "lots"),
            ("period = '1d'", "needs a `budget`"),
            ("budget = '1MB', period = '0s'", "at least 1s"),
            ("metered = '0s'", "time between contacts"),
            ("artifacts = 'no'", "`never`"),
            ("budget = 1}, {address = 'hub:1'", "keep one"),
        ] {
            let error = Config::parse(&format!("uplink = [{{address = 'hub:1', {settings}}}]")).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    }
}
