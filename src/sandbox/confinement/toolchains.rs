//! Finds the user's toolchains, which commands may read, without taking in the secrets and projects
//! beside them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::grants::existing;

/// Where a toolchain or a version manager lives.
pub struct ToolchainHome {
    pub variable: &'static str,
    /// Relative to the user's home.
    pub default: Option<&'static str>,
    /// What may be read of it: `.` is all.
    parts: &'static str,
}

const fn home(
    variable: &'static str,
    default: Option<&'static str>,
    parts: &'static str,
) -> ToolchainHome {
    ToolchainHome { variable, default, parts }
}

pub const HOMES: &[ToolchainHome] = &[
    home("RUSTUP_HOME", Some(".rustup"), "."),
    home("CARGO_HOME", Some(".cargo"), "bin"),
    home("PYENV_ROOT", Some(".pyenv"), "."),
    home("RBENV_ROOT", Some(".rbenv"), "."),
    home("NVM_DIR", Some(".nvm"), "versions alias nvm.sh nvm-exec"),
    home("FNM_DIR", Some(".local/share/fnm"), "."),
    home("VOLTA_HOME", Some(".volta"), "."),
    home("ASDF_DATA_DIR", Some(".asdf"), "."),
    home("MISE_DATA_DIR", Some(".local/share/mise"), "installs shims plugins"),
    home("SDKMAN_DIR", Some(".sdkman"), "candidates"),
    home("PYTHONUSERBASE", None, "bin lib"),
    home(
        "HOMEBREW_PREFIX",
        None,
        "bin sbin lib include share opt Cellar etc/ca-certificates etc/openssl@3",
    ),
    home("GOROOT", None, "."),
    home("JAVA_HOME", None, "."),
    home("DOTNET_ROOT", None, "dotnet host packs sdk sdk-manifests shared templates"),
];

pub const CERTIFICATE_VARIABLES: &str = "SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE \
    CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS NPM_CONFIG_CAFILE GIT_SSL_CAINFO \
    CARGO_HTTP_CAINFO PIP_CERT";

/// Toolchains in the user's home that no variable needs to name: what is on `PATH` links into them.
const LINKED_INTO: &str = ".local/share/uv/python .local/share/uv/tools .local/share/pipx/venvs \
    .local/pipx/venvs .bun/install/global .local/share/pnpm/global";

/// Folders of the user's home that hold the data of many programs, or keys.
const NEVER_WHOLE: &str = ".local .local/share .local/state .config .cache .cargo .ssh .gnupg .aws \
    .kube .docker Desktop Documents Downloads";

/// What an installation keeps beside its `bin`. Not `etc` or `var`, where its credentials and data
/// would be.
const BESIDE_BIN: &str = "lib lib64 libexec include share ssl conda-meta pyvenv.cfg";
/// A Go or Java installation, which needs all of its folder, has one of these.
const WHOLE_INSTALLATION: [&str; 2] = ["pkg/tool", "lib/modules"];
const MOST_PROGRAMS: usize = 1024;

struct Search<'a> {
    user_home: &'a Path,
    system: &'a [PathBuf],
    writable: &'a [PathBuf],
    found: Vec<PathBuf>,
}

pub fn folders(
    variables: &BTreeMap<String, String>,
    user_home: &Path,
    system: &[PathBuf],
    writable: &[PathBuf],
) -> Vec<PathBuf> {
    let mut search = Search { user_home, system, writable, found: Vec::new() };
    let named = |name: &str| variables.get(name).map(Path::new).filter(|path| path.is_absolute());
    for home in HOMES {
        if let Some(folder) = named(home.variable) {
            search.add_parts(folder, home.parts);
        }
    }
    search.add_parts(user_home, LINKED_INTO);
    let is_certificate = |name: &&String| {
        CERTIFICATE_VARIABLES.split(' ').any(|listed| listed.eq_ignore_ascii_case(name))
    };
    for path in variables.keys().filter(is_certificate).filter_map(|name| named(name)) {
        search.add(path);
    }
    for entry in variables.get("PATH").into_iter().flat_map(std::env::split_paths) {
        search.add_path_entry(&entry);
    }
    search.found
}

impl Search<'_> {
    fn add_path_entry(&mut self, entry: &Path) {
        let Some(folder) = self.resolve(entry).filter(|folder| self.is_new_program(folder)) else {
            return;
        };
        self.add_installation(&folder);
        // Installers link their programs into a folder on `PATH`.
        let programs = fs::read_dir(&folder).into_iter().flatten().flatten().take(MOST_PROGRAMS);
        let links =
            programs.filter(|program| program.file_type().is_ok_and(|kind| kind.is_symlink()));
        for target in existing(links.map(|link| link.path())) {
            let executable = target
                .metadata()
                .is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 != 0);
            if executable && self.is_new_program(&target) {
                match target.parent().filter(|folder| folder.ends_with("bin")) {
                    Some(folder) => self.add_installation(folder),
                    None => self.add(&target),
                }
            }
        }
        self.add(&folder);
    }

    fn add_installation(&mut self, programs: &Path) {
        self.add(programs);
        let prefix = programs
            .parent()
            .filter(|prefix| programs.ends_with("bin") && *prefix != self.user_home);
        if let Some(prefix) = prefix {
            let whole = WHOLE_INSTALLATION.iter().any(|marker| prefix.join(marker).exists());
            self.add_parts(prefix, if whole { "." } else { BESIDE_BIN });
        }
    }

    fn add_parts(&mut self, folder: &Path, parts: &str) {
        for part in parts.split_whitespace() {
            self.add(&folder.join(part));
        }
    }

    fn add(&mut self, path: &Path) {
        self.found.extend(self.resolve(path));
    }

    /// The canonical path, unless it is too wide to grant or a command could have chosen where it
    /// leads.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        if existing(path.ancestors())
            .any(|step| self.writable.iter().any(|folder| step.starts_with(folder)))
        {
            return None;
        }
        let path = path.canonicalize().ok()?;
        let shared_by_all = path.metadata().ok()?.mode() & 0o1002 == 0o1002;
        let too_wide = self.user_home.starts_with(&path)
            || self.writable.iter().any(|folder| folder.starts_with(&path))
            || NEVER_WHOLE.split_whitespace().any(|folder| self.user_home.join(folder) == path);
        (!shared_by_all && !too_wide).then_some(path)
    }

    /// Not granted yet, and not in a git working tree, which would be another project.
    fn is_new_program(&self, path: &Path) -> bool {
        let mut above = path.ancestors().take_while(|folder| !self.user_home.starts_with(folder));
        !self.system.iter().chain(&self.found).any(|folder| path.starts_with(folder))
            && !above.any(|folder| folder.join(".git").exists())
    }
}
