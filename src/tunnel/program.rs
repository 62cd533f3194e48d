//! The three tunnel programs: how each is started, and what its output means.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TunnelProgram {
    Tailscale,
    Ngrok,
    Cloudflared,
}

/// What one line of a program's output says.
#[derive(Debug, PartialEq)]
pub enum Announcement {
    /// The address, which cannot be used yet. Looking its name up too early would leave "no such
    /// host" in the resolver's cache.
    Reserved(Url),
    /// The reserved address can be used.
    Connected,
    Serving(Url),
    /// It will wait for good, until the user has visited this page.
    NeedsConsent(Url),
    /// Words that may explain a failure.
    Remark(String),
    Noise,
}

impl TunnelProgram {
    /// In the order in which they are tried: those whose address lasts come first.
    pub const ALL: [Self; 3] = [Self::Tailscale, Self::Ngrok, Self::Cloudflared];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tailscale => "tailscale",
            Self::Ngrok => "ngrok",
            Self::Cloudflared => "cloudflared",
        }
    }

    /// Each stays in the foreground, so that the tunnel ends with the process.
    pub(super) fn arguments(self, target: &str) -> Vec<&str> {
        match self {
            Self::Tailscale => vec!["funnel", target],
            // Its inspector would show every token to whoever reaches port 4040.
            Self::Ngrok => {
                vec!["http", target, "--log=stdout", "--log-format=json", "--inspect=false"]
            }
            // The routes of a named tunnel in the user's own file would take the place of `--url`.
            Self::Cloudflared => {
                vec!["tunnel", "--config", "/dev/null", "--no-autoupdate", "--url", target]
            }
        }
    }

    /// Whether the next start will be given this address again.
    pub(super) fn keeps(self, address: &Url) -> bool {
        match self {
            Self::Tailscale => true,
            Self::Ngrok => is_under(address, ".ngrok-free.dev") || is_under(address, ".ngrok.dev"),
            Self::Cloudflared => false,
        }
    }

    pub(super) fn read(self, line: &str) -> Announcement {
        match self {
            _ if line.trim().is_empty() => Announcement::Noise,
            Self::Tailscale => read_tailscale(line.trim()),
            Self::Ngrok => read_ngrok(line.trim()),
            Self::Cloudflared => read_cloudflared(line.trim()),
        }
    }
}

impl fmt::Display for TunnelProgram {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// The address stands alone on a line, below "Available on the internet:".
fn read_tailscale(line: &str) -> Announcement {
    let page = line.split_whitespace().next_back().and_then(|word| Url::parse(word).ok());
    let is_consent = |page: &Url| is_under(page, ".tailscale.com") && page.path() == "/f/funnel";
    if let Some(page) = page.filter(is_consent) {
        return Announcement::NeedsConsent(page);
    }
    match mcp_url(line).filter(|url| is_under(url, ".ts.net")) {
        Some(url) => Announcement::Serving(url),
        None => Announcement::Remark(line.to_owned()),
    }
}

/// Its log is a JSON object a line. A fatal error is repeated as plain text.
fn read_ngrok(line: &str) -> Announcement {
    let Ok(entry) = serde_json::from_str::<Value>(line) else {
        let text = line.trim_start_matches("ERROR:").trim();
        return remark_of_ngrok(text);
    };
    let started = entry["url"].as_str().filter(|_| entry["msg"] == "started tunnel");
    if let Some(url) = started.and_then(mcp_url) {
        return Announcement::Serving(url);
    }
    match entry["err"].as_str() {
        Some(error) if entry["lvl"] == "crit" || entry["lvl"] == "eror" => remark_of_ngrok(error),
        _ => Announcement::Noise,
    }
}

/// It repeats an authtoken that it refuses.
fn remark_of_ngrok(text: &str) -> Announcement {
    let lines = text.lines().map(str::trim).filter(|line| !line.contains("Your authtoken:"));
    let words: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    if words.is_empty() { Announcement::Noise } else { Announcement::Remark(words.join(" ")) }
}

/// The address is in a box drawn with bars. Its errors name `api.trycloudflare.com`, in quotes.
fn read_cloudflared(line: &str) -> Announcement {
    let boxed = line.split('|').nth(1).and_then(|text| mcp_url(text.trim()));
    match boxed.filter(|url| is_under(url, ".trycloudflare.com")) {
        Some(url) => Announcement::Reserved(url),
        None if line.contains("Registered tunnel connection") => Announcement::Connected,
        None if line.contains(" INF ") || line.contains("/dev/null") => Announcement::Noise,
        None => Announcement::Remark(line.to_owned()),
    }
}

/// `/mcp` at an address that is an HTTPS origin and nothing more.
fn mcp_url(address: &str) -> Option<Url> {
    let url = Url::parse(address).ok().filter(|url| url.scheme() == "https")?;
    let is_bare = url.as_str().strip_suffix('/')? == url.origin().ascii_serialization();
    url.join("/mcp").ok().filter(|_| is_bare)
}

fn is_under(url: &Url, suffix: &str) -> bool {
    url.domain().is_some_and(|domain| domain.ends_with(suffix))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn line() -> impl Strategy<Value = String> {
        let address = "https?://(u:p@)?[a-z]{1,4}\\.(ts\\.net|trycloudflare\\.com|ngrok-free\\.dev)\
                       (\\.example)?(:8443)?(/|/a|\\?q|#f)?";
        (address, 0..3, "\\PC{0,3}").prop_map(|(address, form, noise)| match form {
            0 => format!("{address}{noise}"),
            1 => format!("2025-01-01T00:00:00Z INF |  {address}  |{noise}"),
            _ => serde_json::json!({"msg": "started tunnel", "url": address}).to_string(),
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn an_address_is_always_https_with_no_more_than_mcp(line in line()) {
            for program in TunnelProgram::ALL {
                let (Announcement::Serving(url) | Announcement::Reserved(url)) = program.read(&line)
                else {
                    continue;
                };
                prop_assert_eq!(url.scheme(), "https");
                prop_assert_eq!(url.as_str(), url.origin().ascii_serialization() + "/mcp");
                let is_foreign = is_under(&url, ".example");
                prop_assert!(program == TunnelProgram::Ngrok || !is_foreign);
            }
        }
    }
}
