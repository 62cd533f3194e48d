//! How the project is built and tested, as far as its files say.

use serde_json::Value;

use super::files::ProjectFiles;
use super::section::{Section, quoted, some_of};
use crate::tools::clip;

const MOST_NAMES: usize = 16;
const SCRIPT_BYTES: usize = 100;
/// The scripts whose text is shown, since a model may want to run a part of one.
const MAIN_SCRIPTS: [&str; 2] = ["test", "build"];

/// A file, and the commands that it stands for.
const BY_FILE: [(&str, &str); 13] = [
    ("Cargo.toml", "cargo build; cargo test"),
    ("go.mod", "go build ./...; go test ./..."),
    ("pom.xml", "mvn test"),
    ("gradlew", "./gradlew test"),
    ("CMakeLists.txt", "cmake -B build && cmake --build build"),
    ("meson.build", "meson setup build && meson test -C build"),
    ("mix.exs", "mix test"),
    ("Package.swift", "swift build; swift test"),
    ("tox.ini", "tox"),
    (".rspec", "bundle exec rspec"),
    ("scripts/test", "scripts/test"),
    ("script/test", "script/test"),
    ("manage.py", "python manage.py test"),
];
const NODE_LOCKS: [(&str, &str); 4] =
    [("pnpm-lock.yaml", "pnpm"), ("yarn.lock", "yarn"), ("bun.lock", "bun"), ("bun.lockb", "bun")];
const PYTHON_LOCKS: [(&str, &str); 3] =
    [("uv.lock", "uv run"), ("poetry.lock", "poetry run"), ("pdm.lock", "pdm run")];
const PYTHON_SETTINGS: [&str; 4] = ["pyproject.toml", "setup.cfg", "tox.ini", "requirements.txt"];

pub fn describe(files: &ProjectFiles) -> Option<Section> {
    let mut lines = node_scripts(files).unwrap_or_default();
    lines.extend(pytest(files));
    lines.extend(targets(files, "make", &["GNUmakefile", "Makefile", "makefile"]));
    lines.extend(targets(files, "just", &["justfile", "Justfile", ".justfile"]));
    let known = BY_FILE.iter().filter(|(name, _)| files.has(name));
    lines.extend(known.map(|(_, commands)| commands.to_string()));
    Section::list("Build and test:", lines.into_iter(), "Read the project's files")
}

fn node_scripts(files: &ProjectFiles) -> Option<Vec<String>> {
    let package: Value = serde_json::from_str(&files.read("package.json")?).ok()?;
    let scripts = package["scripts"].as_object()?;
    let declared = package["packageManager"].as_str().unwrap_or_default();
    let is_used = |(lock, name): &&(&str, &str)| declared.starts_with(name) || files.has(lock);
    let manager = NODE_LOCKS.iter().find(is_used).map_or("npm", |(_, name)| name);
    let mut lines = Vec::new();
    let mut others = Vec::new();
    for (name, script) in scripts {
        match script.as_str().filter(|_| MAIN_SCRIPTS.contains(&name.as_str())) {
            Some(script) => {
                let script = files.mask.text(script).replace(char::is_control, " ");
                lines.push(format!("{manager} run {name} # {}", clip(&script, SCRIPT_BYTES)));
            }
            None => others.push(quoted(name.as_ref())),
        }
    }
    if !others.is_empty() {
        lines.push(format!("{manager} run: {}", some_of(&others, MOST_NAMES)));
    }
    Some(lines)
}

fn pytest(files: &ProjectFiles) -> Option<String> {
    let names_it = |name: &&str| files.read(name).is_some_and(|text| text.contains("pytest"));
    let has_own_file = ["pytest.ini", "conftest.py", "tests/conftest.py"].map(|it| files.has(it));
    let is_used = has_own_file.contains(&true) || PYTHON_SETTINGS.iter().any(names_it);
    let runner = match PYTHON_LOCKS.iter().find(|(lock, _)| files.has(lock)) {
        Some((_, runner)) => runner,
        // An environment's own python is a link that leads out of the project.
        None if files.has(".venv/bin") => ".venv/bin/python -m",
        None => "python3 -m",
    };
    is_used.then(|| format!("{runner} pytest"))
}

fn targets(files: &ProjectFiles, program: &str, names: &[&str]) -> Option<String> {
    let text = names.iter().find_map(|name| files.read(name))?;
    let targets: Vec<_> = text.lines().filter_map(target).map(str::to_owned).collect();
    (!targets.is_empty()).then(|| format!("{program}: {}", some_of(&targets, MOST_NAMES)))
}

/// The name that a line gives a rule or recipe, unless it is a file's or a variable's.
fn target(line: &str) -> Option<&str> {
    let (head, rest) = line.split_once(':')?;
    let name = head.split(' ').next()?;
    let is_word = name.starts_with(char::is_alphabetic)
        && name.chars().all(|character| character.is_alphanumeric() || "-_".contains(character));
    let assigns = head.contains('=') || rest.trim_start_matches(':').starts_with('=');
    (is_word && !assigns).then_some(name)
}
