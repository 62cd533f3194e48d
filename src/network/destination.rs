//! A host and a port.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use url::{Host, Url};

/// Shown as `host:port`, which is the pattern of a `network` request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    host: Host,
    pub port: u16,
}

impl Destination {
    /// Takes every spelling of a host to one. A name is refused unless it is plain enough to show.
    pub fn new(host: &str, port: u16) -> Option<Self> {
        const LONGEST_NAME: usize = 253;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_plain);
        match Host::parse(host.strip_suffix('.').unwrap_or(host)).ok()? {
            Host::Ipv4(ip) => Some(SocketAddr::from((ip, port)).into()),
            Host::Ipv6(ip) => Some(SocketAddr::from((ip, port)).into()),
            Host::Domain(name) if name.len() > LONGEST_NAME => None,
            Host::Domain(name) if !name.split('.').all(is_label) => None,
            host => Some(Self { host, port }),
        }
    }

    pub fn of_url(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        Self::new(url.host_str()?, url.port_or_known_default()?)
    }

    /// Its addresses, if they are known without a look-up.
    pub fn fixed_addresses(&self) -> Option<Vec<SocketAddr>> {
        let ips: Vec<IpAddr> = match &self.host {
            Host::Ipv4(ip) => vec![(*ip).into()],
            Host::Ipv6(ip) => vec![(*ip).into()],
            Host::Domain(name) if name == "localhost" || name.ends_with(".localhost") => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            Host::Domain(_) => return None,
        };
        Some(ips.into_iter().map(|ip| SocketAddr::new(ip, self.port)).collect())
    }

    pub fn is_loopback(&self) -> bool {
        self.fixed_addresses().is_some_and(|addresses| addresses[0].ip().is_loopback())
    }

    /// One form for `localhost` and its two addresses, which one answer covers.
    pub fn merged(&self) -> Self {
        let is_localhost = |address: &SocketAddr| address.ip() == Ipv6Addr::LOCALHOST;
        match self.fixed_addresses() {
            Some(addresses) if addresses.iter().any(is_localhost) => {
                Self { host: Host::Ipv4(Ipv4Addr::LOCALHOST), port: self.port }
            }
            _ => self.clone(),
        }
    }
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Self {
        let host = match address.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Host::Ipv4(Ipv4Addr::LOCALHOST),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Host::Ipv6(Ipv6Addr::LOCALHOST),
            IpAddr::V4(ip) => Host::Ipv4(ip),
            IpAddr::V6(ip) => Host::Ipv6(ip),
        };
        Self { host, port: address.port() }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_of_loopback_is_one_destination() {
        let spellings = "localhost LOCALHOST. a.localhost 127.1 2130706433 0x7f.0.0.1 0.0.0.0 [::] \
            [::1] [::ffff:127.0.0.1] [::ffff:0.0.0.0]";
        for host in spellings.split(' ') {
            let destination = Destination::new(host, 80).unwrap();
            assert!(destination.is_loopback(), "{host}");
            assert_eq!(destination.merged().to_string(), "127.0.0.1:80", "{host}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn what_is_shown_means_the_same(host in r"[a-cA0-2.*:@%é \[\]-]{0,9}", port: u16) {
            if let Some(destination) = Destination::new(&host, port) {
                let shown = destination.to_string();
                prop_assert!(!shown.contains(['*', '@', ' ', '%']));
                prop_assert_eq!(Destination::of_url(&format!("http://{shown}")), Some(destination));
            }
        }
    }
}
