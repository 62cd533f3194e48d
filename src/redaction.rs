//! Keeps secrets out of the diffs that the command line and the console show.

use std::path::Path;

use anyhow::Result;
use secrecy::ExposeSecret;

use crate::auth::Bearer;
use crate::config::{Given, ProjectSettings, Settings};
use crate::history::FileDiff;
use crate::notion::Account;
use crate::sandbox::user_variables;
use crate::secrets::Secrets;

/// Hides the project's secrets, and our tokens, which a tool may have written into a file. Blocks.
pub fn redact(settings: &Settings, root: &Path, diffs: &mut [FileDiff]) -> Result<()> {
    if diffs.is_empty() {
        return Ok(());
    }
    let account = Account::load(&settings.notion);
    let credential = account.map(|account| account.credential.secret().clone());
    for secret in Bearer::existing(settings)?.into_iter().chain(credential) {
        let secret: &str = secret.expose_secret();
        for file in diffs.iter_mut().filter(|_| !secret.is_empty()) {
            file.patch = file.patch.replace(secret, "[secret]");
        }
    }
    let secrets = Secrets::survey(root);
    let project = ProjectSettings::load(settings, root, &Given::new())?;
    let mut passed = user_variables();
    passed.retain(|name, _| project.settings.access.variables.contains(name));
    passed.extend(project.variables);
    secrets.learn_variables(&passed);
    for file in diffs.iter() {
        let path = root.join(file.moved_from.as_ref().unwrap_or(&file.path));
        secrets.learn_patch(&path, &file.patch);
    }
    let mask = secrets.last_mask();
    diffs.iter_mut().for_each(|file| mask.apply(&mut file.patch));
    Ok(())
}
