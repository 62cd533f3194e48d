//! Resolves the symbolic links in a path that may not exist.

use std::path::{Component, Path, PathBuf};

/// The kernel's own limit for one path.
const MAX_LINKS: usize = 40;

/// Like `canonicalize`, but the path need not exist, and neither need the target of a link in it.
pub fn resolve(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let mut links_left = MAX_LINKS;
    follow_links(&absolute, &mut links_left)
}

fn follow_links(path: &Path, links_left: &mut usize) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(component);
        if *links_left > 0
            && let Ok(target) = resolved.read_link()
        {
            *links_left -= 1;
            resolved.pop();
            resolved = follow_links(&resolved.join(target), links_left);
        }
    }
    resolved
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_as_far_as_they_lead() -> std::io::Result<()> {
        let folder = tempfile::tempdir()?;
        let top = folder.path().canonicalize()?;
        std::fs::create_dir_all(top.join("real/inner"))?;
        symlink("real/inner", top.join("link"))?;
        symlink("link/absent", top.join("dangling"))?;
        symlink("circle", top.join("circle"))?;

        assert_eq!(resolve(&top.join("link/new/file")), top.join("real/inner/new/file"));
        assert_eq!(resolve(&top.join("link/../other")), top.join("real/other"));
        assert_eq!(resolve(&top.join("dangling/file")), top.join("real/inner/absent/file"));
        assert_eq!(resolve(&top.join("circle/file")), top.join("circle/file"));
        Ok(())
    }
}
