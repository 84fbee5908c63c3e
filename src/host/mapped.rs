//! The weights that a Mac's memory footprint leaves out.
//!
//! The footprint counts the weights that MLX copies into its buffers, but not those that llama.cpp maps from a file.
//! Both are in memory, and both are there for the engine alone. Linux's resident size counts both by itself.

use std::collections::BTreeMap;

/// These hold what every program shares, such as fonts and locale tables.
const SYSTEM_FOLDERS: [&str; 5] =
    ["/System/Library/", "/System/Volumes/Preboot/", "/usr/lib/", "/usr/share/", "/private/var/db/"];

/// A region of a process's memory that a file backs.
pub struct Mapping {
    pub path: String,
    pub file_bytes: u64,
    /// Of the pages that are in memory and that the process has not written to.
    pub resident_bytes: u64,
    pub is_code: bool,
}

/// The resident bytes of the mapped files that are neither code nor the system's.
pub fn data_bytes(mappings: &[Mapping]) -> u64 {
    let mut files: BTreeMap<&str, Vec<&Mapping>> = BTreeMap::new();
    for mapping in mappings.iter().filter(|it| !SYSTEM_FOLDERS.iter().any(|folder| it.path.starts_with(folder))) {
        files.entry(&mapping.path).or_default().push(mapping);
    }
    files.retain(|_, regions| !regions.iter().any(|region| region.is_code));
    // A file that is mapped twice is in memory once.
    let once =
        |regions: &Vec<&Mapping>| regions.iter().map(|it| it.resident_bytes).sum::<u64>().min(regions[0].file_bytes);
    files.values().map(once).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_count_once_and_libraries_not_at_all() {
        let region = |path: &str, resident_bytes, is_code| Mapping {
            path: path.into(),
            file_bytes: 1000,
            resident_bytes,
            is_code,
        };
        let mappings = [
            region("/models/model.gguf", 1000, false),
            region("/models/model.gguf", 900, false),
            region("/models/blobs/sha256-7a", 300, false),
            region("/models/blobs/sha256-7a", 20, false),
            region("/opt/libggml.dylib", 500, true),
            region("/opt/libggml.dylib", 100, false),
            region("/usr/share/icu/icudt76l.dat", 700, false),
        ];
        assert_eq!(data_bytes(&mappings), 1320);
    }
}
