//! Runs `mlx_scorer.py`, which serves the score route for weights that llama.cpp cannot load.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::host;

/// A program that every installation of mlx-lm has.
pub const PROGRAM: &str = "mlx_lm.server";
const LONGEST_FIRST_LINE: u64 = 4096;

/// The Python that runs `program`, so that the scorer has the packages which the user's engine has.
pub fn python_of(program: &str) -> Option<PathBuf> {
    let script = host::find_program(program)?.canonicalize().ok()?;
    let mut line = String::new();
    BufReader::new(std::fs::File::open(&script).ok()?.take(LONGEST_FIRST_LINE)).read_line(&mut line).ok()?;
    let named = line.strip_prefix("#!")?.split_whitespace().find(|word| word.contains("python"));
    // An installer starts the script through `sh` if the environment's path is long or has a space.
    named.and_then(host::find_program).or(Some(script.with_file_name("python")).filter(|python| python.is_file()))
}

/// The script goes into a folder of its own, because Python imports from the script's folder first.
pub fn command(python: &Path, model: &Path, port: u16, empty_folder: &Path) -> Result<Vec<String>> {
    let script = empty_folder.join("mlx_scorer.py");
    std::fs::write(&script, include_str!("mlx_scorer.py"))?;
    let paths = [python, &script, model].map(|path| path.to_string_lossy().into_owned());
    Ok(paths.into_iter().chain([port.to_string()]).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_programs_python_is_found_through_its_first_line_or_beside_it() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let program = |name: &str, text: &str| {
            let path = root.join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, text).unwrap();
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
            path
        };
        let found = |path: &Path| python_of(path.to_str().unwrap());
        let (system, own) = (program("usr/python3", ""), program("my env/python", ""));
        assert_eq!(found(&program("home/server", &format!("#!{} -E\n", system.display()))), Some(system));
        symlink(program("my env/server", "#!/bin/sh\n'''exec' ..."), root.join("home/link")).unwrap();
        assert_eq!(found(&root.join("home/link")), Some(own));
        assert_eq!(found(&program("home/wrapper", "#!/bin/sh\n")), None);
        assert_eq!(found(&program("my env/binary", "\u{7f}ELF")), None);
    }
}
