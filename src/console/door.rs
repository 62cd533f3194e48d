//! Lets only a paired browser in.
//!
//! There is no cookie. A browser sends those to every port of a host, and so to a dev server that
//! the AI wrote. The key lies in the origin's own storage, and only our script sends it, so no
//! other page can forge a request.

use axum::http::{HeaderMap, HeaderName, header};
use url::Url;

use crate::auth::{Bearer, PairedBrowser, Pairing, PairingEntrance};
use crate::intake::own_origin;
use crate::refusal::Refusal;
use crate::store::Store;
use crate::tasks::blocking;
use crate::thread::Services;

/// What a `User-Agent` holds, and its name. Each also names those after it, so the order matters.
const BROWSERS: [(&str, &str); 7] = [
    ("Edg", "Edge"),
    ("SamsungBrowser", "Samsung Internet"),
    ("Firefox", "Firefox"),
    ("FxiOS", "Firefox"),
    ("CriOS", "Chrome"),
    ("Chrome", "Chrome"),
    ("Safari", "Safari"),
];
const SYSTEMS: [(&str, &str); 7] = [
    ("iPhone", "iPhone"),
    ("iPad", "iPad"),
    ("Android", "Android"),
    ("CrOS", "ChromeOS"),
    ("Windows", "Windows"),
    ("Mac OS", "macOS"),
    ("Linux", "Linux"),
];

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("This Host is not served. Open a link from `notioncode console`.")]
    ForeignHost,
    #[error("This address is not the console's. Open a link from `notioncode console`.")]
    ForeignOrigin,
    #[error("This browser is not paired. Open a link from `notioncode console`.")]
    Unpaired,
    #[error("That link has been used, or has expired.")]
    SpentLink,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl From<anyhow::Error> for Denial {
    fn from(error: anyhow::Error) -> Self {
        Self::Refused(error.into())
    }
}

/// What a request offers as proof, and where.
#[derive(Clone)]
pub struct Visitor {
    secret: String,
    entrance: PairingEntrance,
}

impl Visitor {
    /// It is asked again before each update, so that a revocation ends a held poll. Blocks.
    pub fn browser(&self, store: &Store) -> Result<PairedBrowser, Denial> {
        Pairing::new(store).verify(&self.secret, &self.entrance)?.ok_or(Denial::Unpaired)
    }

    fn of(services: &Services, headers: &HeaderMap) -> Result<Self, Denial> {
        let origin = text(headers, header::ORIGIN);
        let asked = check_host(services, headers)?;
        // A proxy may rewrite `Host`, so the public origin is good whatever that says.
        let mut ours = services.console_url().into_iter().chain([asked]);
        if !ours.any(|url| url.origin().ascii_serialization() == origin) {
            return Err(Denial::ForeignOrigin);
        }
        let offered = Bearer::offered(text(headers, header::AUTHORIZATION).as_bytes());
        let secret = String::from_utf8_lossy(offered.ok_or(Denial::Unpaired)?).into_owned();
        let port = services.local_console.get().and_then(Url::port).unwrap_or_default();
        Ok(Self { secret, entrance: PairingEntrance { origin: origin.to_owned(), port } })
    }
}

pub fn check_host(services: &Services, headers: &HeaderMap) -> Result<Url, Denial> {
    let console = services.console_url();
    own_origin(headers, console.as_ref(), services.settings.host).ok_or(Denial::ForeignHost)
}

pub async fn admit(services: &Services, headers: &HeaderMap) -> Result<Visitor, Denial> {
    let visitor = Visitor::of(services, headers)?;
    let store = services.store.clone();
    blocking(move || visitor.browser(&store).map(|_| visitor)).await
}

/// Trades a link's code for a key.
pub async fn pair(services: &Services, headers: &HeaderMap) -> Result<String, Denial> {
    let Visitor { secret, entrance } = Visitor::of(services, headers)?;
    let name = browser_name(text(headers, header::USER_AGENT));
    let pairing = Pairing::new(&services.store);
    blocking(move || pairing.pair(&secret, &name, &entrance)).await?.ok_or(Denial::SpentLink)
}

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Only our own words, such as "Safari on iPhone".
fn browser_name(agent: &str) -> String {
    let find = |names: &[(&str, &'static str)]| {
        names.iter().find(|(mark, _)| agent.contains(mark)).map(|(_, name)| *name)
    };
    let browser = find(&BROWSERS).unwrap_or("A browser");
    find(&SYSTEMS).map_or_else(|| browser.to_owned(), |system| format!("{browser} on {system}"))
}
