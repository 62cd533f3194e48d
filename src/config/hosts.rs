//! Hosts that need no question, as people write them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use url::{Host, Url};

const ADVICE: &str = "write a host such as example.com, *.example.com or 127.0.0.1:5432";

/// A host or all that are beneath a domain, on one port or on any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern {
    host: Host,
    is_wildcard: bool,
    port: Option<u16>,
}

impl HostPattern {
    /// `destination` is `host:port`.
    pub fn covers(&self, destination: &str) -> bool {
        let Ok(asked) = destination.parse::<Self>() else { return false };
        let is_host = match (&self.host, &asked.host) {
            (Host::Domain(domain), Host::Domain(name)) if self.is_wildcard => {
                name.strip_suffix(domain).is_some_and(|start| start.ends_with('.'))
            }
            (ours, theirs) => ours == theirs || (is_localhost(ours) && is_localhost(theirs)),
        };
        is_host && !asked.is_wildcard && self.port.is_none_or(|port| asked.port == Some(port))
    }
}

fn is_localhost(host: &Host) -> bool {
    match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => *address == Ipv4Addr::LOCALHOST,
        Host::Ipv6(address) => *address == Ipv6Addr::LOCALHOST,
    }
}

impl FromStr for HostPattern {
    type Err = anyhow::Error;

    /// A pasted URL stands for its host and port. The errors never repeat it, since it may hold a
    /// password.
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.contains("://") {
            let url = Url::parse(text).ok().context(ADVICE)?;
            let pattern: Self = url.host_str().context(ADVICE)?.parse()?;
            return Ok(Self { port: url.port_or_known_default(), ..pattern });
        }
        if let Ok(IpAddr::V6(address)) = text.parse() {
            return Ok(Self { host: Host::Ipv6(address), is_wildcard: false, port: None });
        }
        let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((name, "*")) => (name, None),
            Some((name, port)) => (name, Some(port.parse().ok().context(ADVICE)?)),
            None => (text, None),
        };
        let beneath = name.strip_prefix("*.");
        let name = beneath.unwrap_or(name);
        let host = Host::parse(name.strip_suffix('.').unwrap_or(name)).ok().context(ADVICE)?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_plain);
        let is_valid = match &host {
            Host::Domain(domain) => domain.split('.').all(is_label),
            _ => beneath.is_none(),
        };
        ensure!(is_valid, ADVICE);
        Ok(Self { host, is_wildcard: beneath.is_some(), port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let wildcard = if self.is_wildcard { "*." } else { "" };
        write!(formatter, "{wildcard}{}", self.host)?;
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_pattern_covers_only_what_it_names() {
        for (pattern, destination, is_covered) in [
            ("Example.com.", "example.com:443", true),
            ("example.com", "a.example.com:443", false),
            ("*.example.com", "a.b.example.com:80", true),
            ("*.example.com", "badexample.com:80", false),
            ("*.example.com", "*.a.example.com:80", false),
            ("127.0.0.1:5432", "localhost:5432", true),
            ("127.0.0.1:5432", "127.0.0.1:22", false),
            ("::1", "[::1]:80", true),
            ("https://me:secret@example.com/a", "example.com:443", true),
        ] {
            let covers = pattern.parse::<HostPattern>().unwrap().covers(destination);
            assert_eq!(covers, is_covered, "{pattern} {destination}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_stored_pattern_reads_back_the_same(text in r"(\*\.)?[a-cA-C0-2.:\[\]*-]{1,8}") {
            if let Ok(pattern) = text.parse::<HostPattern>() {
                prop_assert_eq!(pattern.to_string().parse::<HostPattern>().unwrap(), pattern);
            }
        }
    }
}
