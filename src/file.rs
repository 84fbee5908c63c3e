//! Writing a file whole, or not at all.

use std::fs::{self, File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// How the name of a draft starts. Only a killed bench leaves one behind.
pub const DRAFT_PREFIX: &str = ".bench-draft-";

/// Puts what `fill` writes in the place of `path`, keeping the permissions of any file that was there. A link at `path`
/// is replaced, and not followed.
pub fn replace(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    draft(path, fill)
        .and_then(|draft| Ok(draft.into_temp_path().persist(path).map_err(|error| error.error)?))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// [`write`], but it fails if anything is at `path`.
pub fn create(path: &Path, bytes: &[u8]) -> Result<()> {
    draft(path, |file| Ok(file.write_all(bytes)?))
        .and_then(|draft| Ok(draft.into_temp_path().persist_noclobber(path).map_err(|error| error.error)?))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The whole content, on disk beside `path` under a new name.
fn draft(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<NamedTempFile> {
    let folder = path.parent().context("it names no file")?;
    // The umask narrows this, as it does for any new file.
    let usual = Permissions::from_mode(0o666);
    let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).permissions(usual).tempfile_in(folder)?;
    if let Ok(old) = path.symlink_metadata()
        && old.is_file()
    {
        draft.as_file().set_permissions(old.permissions())?;
    }
    let mut buffered = BufWriter::new(draft.as_file());
    fill(&mut buffered)?;
    buffered.into_inner().map_err(|error| error.into_error())?.sync_all()?;
    Ok(draft)
}

/// [`replace`], for bytes that are at hand.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    replace(path, |file| Ok(file.write_all(bytes.as_ref())?))
}

pub fn is_draft(name: &str) -> bool {
    name.starts_with(DRAFT_PREFIX)
}

/// Waits until no other bench is editing `path`. Hold the result from reading the file until it has been replaced.
pub fn lock_for_editing(path: &Path) -> Result<File> {
    let attempt = || -> Result<File> {
        loop {
            let file = File::open(path)?;
            file.lock()?;
            // The editor before this one has put a new file in the place of the one that was locked.
            let (locked, current) = (file.metadata()?, fs::metadata(path)?);
            if (locked.dev(), locked.ino()) == (current.dev(), current.ino()) {
                return Ok(file);
            }
        }
    };
    attempt().with_context(|| format!("cannot read {}", path.display()))
}

/// Removes a folder that bench made, even if a build left parts of it read-only, as Go does. No link is followed.
pub fn remove_tree(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            for entry in fs::read_dir(path)? {
                remove_tree(&entry?.path())?;
            }
            fs::remove_dir(path)
        }
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_failed_write_changes_nothing_and_leaves_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("page");
        write(&path, "old").unwrap();
        let failed = replace(&path, |file| {
            file.write_all(b"half")?;
            anyhow::bail!("no more")
        });
        assert!(failed.is_err());
        assert_eq!((fs::read_to_string(&path).unwrap(), dir.path().read_dir().unwrap().count()), ("old".into(), 1));
    }

    #[test]
    fn no_link_is_followed_and_no_neighbour_is_touched() {
        let dir = tempfile::tempdir().unwrap();
        let [notes, page, part] = ["notes", "page", "page.part"].map(|name| dir.path().join(name));
        fs::write(&notes, "mine").unwrap();
        symlink(&notes, &page).unwrap();
        symlink(&notes, &part).unwrap();
        write(&page, "new").unwrap();
        assert_eq!([notes, part, page].map(|file| fs::read_to_string(file).unwrap()), ["mine", "mine", "new"]);
    }

    #[test]
    fn a_file_keeps_its_permissions_and_a_new_one_gets_the_usual() {
        let dir = tempfile::tempdir().unwrap();
        let [plain, new] = ["plain", "new"].map(|name| dir.path().join(name));
        fs::write(&plain, "").unwrap();
        write(&new, "").unwrap();
        assert_eq!(new.metadata().unwrap().mode(), plain.metadata().unwrap().mode());
        fs::set_permissions(&new, Permissions::from_mode(0o640)).unwrap();
        write(&new, "again").unwrap();
        assert_eq!(new.metadata().unwrap().mode() & 0o777, 0o640);
    }

    #[test]
    fn edits_at_the_same_time_are_all_kept() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("tally");
        write(&path, "").unwrap();
        std::thread::scope(|scope| {
            for _ in 0..16 {
                scope.spawn(|| {
                    let _lock = lock_for_editing(&path).unwrap();
                    write(&path, fs::read_to_string(&path).unwrap() + "|").unwrap();
                });
            }
        });
        assert_eq!(fs::read(&path).unwrap().len(), 16);
    }

    #[test]
    fn a_read_only_tree_is_removed_but_not_what_its_links_lead_to() {
        let dir = tempfile::tempdir().unwrap();
        let [tree, inner, kept] = ["tree", "tree/inner", "kept"].map(|name| dir.path().join(name));
        fs::create_dir_all(&inner).unwrap();
        fs::create_dir_all(kept.join("mine")).unwrap();
        symlink(&kept, inner.join("link")).unwrap();
        fs::set_permissions(&inner, Permissions::from_mode(0o500)).unwrap();
        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && kept.join("mine").exists());
    }
}
