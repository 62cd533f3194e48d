//! Gets the official npm packages and checks them against the lock.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use sha2::{Digest, Sha512};

use super::pin::{LOCK, pin};
use super::progress::progress;

pub struct Package {
    name: String,
    version: &'static str,
    executable: &'static str,
}

/// The ending of the name of Bun's package for this processor.
#[cfg(target_arch = "aarch64")]
pub fn variant() -> &'static str {
    "linux-aarch64"
}

/// The ending of the name of Bun's package for this processor. The ordinary build crashes on one
/// without AVX2.
#[cfg(target_arch = "x86_64")]
pub fn variant() -> &'static str {
    if std::arch::is_x86_feature_detected!("avx2") { "linux-x64" } else { "linux-x64-baseline" }
}

impl Package {
    /// Its executable is never run. Only the scripts in it are used, and they work on arm64 too.
    pub fn opencode() -> Self {
        let variant = if cfg!(target_arch = "aarch64") { "linux-x64" } else { variant() };
        Self {
            name: format!("opencode-{variant}"),
            version: &pin().version,
            executable: "package/bin/opencode",
        }
    }

    pub fn bun() -> Self {
        Self {
            name: format!("@oven/bun-{}", variant()),
            version: &pin().bun,
            executable: "package/bin/bun",
        }
    }

    /// The package's executable, from a tarball in `from` or else from one downloaded into
    /// `scratch`.
    pub fn executable(&self, from: Option<&Path>, scratch: &Path) -> Result<Vec<u8>> {
        let path = match from {
            Some(folder) => folder.join(self.file_name()),
            None => self.download(scratch)?,
        };
        let spec = self.spec();
        let tarball = fs_err::read(&path)
            .with_context(|| format!("no tarball of {spec}; `npm pack {spec}` makes it"))?;
        let integrity = format!("sha512-{}", BASE64_STANDARD.encode(Sha512::digest(&tarball)));
        ensure!(
            LOCK.integrity.get(&self.name) == Some(&integrity),
            "{} does not have the integrity hash pinned for {spec}; get it again with `npm pack \
             {spec}` from a registry that serves the official package",
            path.display()
        );
        for entry in tar::Archive::new(GzDecoder::new(tarball.as_slice())).entries()? {
            let mut entry = entry?;
            if entry.path()? == Path::new(self.executable) {
                let mut bytes = Vec::with_capacity(usize::try_from(entry.size())?);
                entry.read_to_end(&mut bytes)?;
                return Ok(bytes);
            }
        }
        bail!("{spec} has no {}", self.executable)
    }

    fn download(&self, scratch: &Path) -> Result<PathBuf> {
        const OFFLINE: &str = "or run `notioncode setup --from DIR` on tarballs packed elsewhere";
        let spec = self.spec();
        progress(&format!("downloading {spec}"));
        let output = Command::new("npm")
            .args(["pack", "--ignore-scripts", "--loglevel=error", "--pack-destination=.", &spec])
            .current_dir(scratch)
            .stdin(Stdio::null())
            .output()
            .with_context(|| {
                format!("cannot run `npm` to download {spec}; install npm, {OFFLINE}")
            })?;
        ensure!(
            output.status.success(),
            "`npm pack {spec}` failed; check the network and npm's registry, {OFFLINE}\n{}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(scratch.join(self.file_name()))
    }

    fn spec(&self) -> String {
        format!("{}@{}", self.name, self.version)
    }

    /// As `npm pack` names it.
    fn file_name(&self) -> String {
        format!("{}-{}.tgz", self.name.trim_start_matches('@').replace('/', "-"), self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_altered_tarball_is_refused_with_the_remedy() {
        let folder = tempfile::tempdir().unwrap();
        let package = Package::bun();
        let error =
            || package.executable(Some(folder.path()), folder.path()).unwrap_err().to_string();
        assert!(error().contains("no tarball of @oven/bun-linux-"), "{}", error());
        fs_err::write(folder.path().join(package.file_name()), "altered").unwrap();
        assert!(error().contains("integrity hash") && error().contains("npm pack"), "{}", error());
    }
}
