//! Tells each toolchain to use the proxy.

use std::collections::BTreeMap;
use std::net::SocketAddr;

const PROXY_VARIABLES: [&str; 6] =
    ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

/// These outrank a proxy in the tools' own settings.
const TOOL_VARIABLES: [&str; 5] = [
    "npm_config_proxy",
    "npm_config_https_proxy",
    "PIP_PROXY",
    "CARGO_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
];
const EXCEPTION_VARIABLES: [&str; 3] = ["no_proxy", "NO_PROXY", "npm_config_noproxy"];
/// The gate judges these by address, and they keep every protocol.
const EXCEPTIONS: &str = "localhost,127.0.0.1,::1,0.0.0.0";

pub fn direct_to_proxy(variables: &mut BTreeMap<String, String>, proxy: SocketAddr) {
    let pointers = || PROXY_VARIABLES.into_iter().chain(TOOL_VARIABLES);
    variables.retain(|name, _| {
        !pointers().chain(EXCEPTION_VARIABLES).any(|ours| ours.eq_ignore_ascii_case(name))
    });
    variables.extend(pointers().map(|name| (name.to_owned(), format!("http://{proxy}"))));
    variables.extend(EXCEPTION_VARIABLES.map(|name| (name.to_owned(), EXCEPTIONS.to_owned())));
    variables.insert("NODE_USE_ENV_PROXY".to_owned(), "1".to_owned());

    for scheme in ["http", "https"] {
        let options =
            format!("-D{scheme}.proxyHost={} -D{scheme}.proxyPort={}", proxy.ip(), proxy.port());
        append(variables, "JAVA_TOOL_OPTIONS", &options);
    }
    // Maven 3.9 and later heed those properties only when told to.
    for transport in ["connector.http", "transport.apache"] {
        append(variables, "MAVEN_OPTS", &format!("-Daether.{transport}.useSystemProperties=true"));
    }
}

fn append(variables: &mut BTreeMap<String, String>, name: &str, options: &str) {
    let value = variables.entry(name.to_owned()).or_default();
    *value = format!("{value} {options}").trim_start().to_owned();
}
