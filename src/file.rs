//! Writing a file whole, or not at all.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};

/// Puts what `fill` writes in the place of `path`, keeping the permissions of any file that was there.
pub fn replace(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    // The name is fixed, so that the next attempt takes over a draft that a crash left behind.
    let draft = path.with_added_extension("part");
    let attempt = || -> Result<()> {
        let mut file = BufWriter::new(fs::File::create(&draft)?);
        if let Ok(old) = fs::metadata(path) {
            file.get_ref().set_permissions(old.permissions())?;
        }
        fill(&mut file)?;
        file.into_inner()?.sync_all()?;
        Ok(fs::rename(&draft, path)?)
    };
    attempt().inspect_err(|_| drop(fs::remove_file(&draft))).with_context(|| format!("cannot write {}", path.display()))
}
