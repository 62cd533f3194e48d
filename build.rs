//! Stops a build for a system that the sandbox and the gate are not written for.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let system = env::var("CARGO_CFG_TARGET_OS").unwrap_or_default();
    let processor = env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default();
    if system != "linux" || !matches!(processor.as_str(), "x86_64" | "aarch64") {
        println!(
            "cargo::error=notioncode runs only on Linux, on x86-64 or arm64, and this build is for \
             {system} on {processor}. On Windows use WSL2, and on a Mac a Linux virtual machine; \
             see docs/install.md."
        );
    }
}
