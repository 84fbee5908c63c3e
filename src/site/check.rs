//! A whole site: each copy against its hashes and records, and each page against the copies.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::catalog::{self, Found};
use super::{INDEX, RUNS, SERIES, SETTINGS, copy, pages, stamp_of};
use crate::report::{FILE_LIMIT_MIB, VERSION};
use crate::store::folder;
use crate::store::series::FILES;
use crate::text::{self, count};
use crate::verify::{self, Findings, first_difference};

pub fn check(site: &Path, signers: Option<&Path>) -> Result<Findings> {
    folder::check_ordinary(site, &[RUNS, SERIES])?;
    let (mut findings, copies) = (Findings::about(site), catalog::held_by(site)?);
    let Some(stamp) = stamp_of(site) else {
        findings.mismatches.push(format!("{INDEX} is missing, or does not end in its stamp"));
        return Ok(findings);
    };
    let mut checked: BTreeSet<PathBuf> = SETTINGS.iter().map(|(name, _)| name.into()).collect();
    let mut withheld = Vec::new();
    for (place, found) in &copies {
        let of_folders = found.verify().unwrap_or_else(|error| {
            findings.mismatches.push(format!("{}: {error:#}", place.display()));
            Vec::new()
        });
        for (mut own, dir) in of_folders.into_iter().zip(found.dirs()) {
            verify::signature(dir, signers, &mut own)?;
            findings.mismatches.extend(own.mismatches.iter().map(|it| format!("{}: {it}", place.display())));
            findings.unchecked = findings.unchecked.or(own.unchecked.map(|why| format!("{}: {why}", place.display())));
        }
        checked.extend(copy::listed_under(&site.join(place))?.iter().map(|name| place.join(name)));
        match found {
            Found::Withheld(_) => withheld.push(place.display().to_string()),
            Found::Series(_) => checked.extend(FILES.map(|name| place.join(name))),
            Found::Run(_) => {}
        }
    }
    if stamp.version != VERSION {
        let version = &stamp.version;
        findings.unchecked =
            Some(format!("bench {version} wrote its pages, and only that version can check their words"));
        let place = site.to_string_lossy();
        let words: Vec<String> = [vec![place.to_string(), "-o".to_owned(), place.to_string()], stamp.flags()].concat();
        findings
            .note(&format!("to write them again: bench report {}", shlex::try_join(words.iter().map(String::as_str))?));
        return Ok(findings);
    }
    if !findings.hold() {
        return Ok(findings);
    }

    let mut pages = 0;
    let (_, damaged) = pages::derive(&copies, &stamp.presentation, stamp.private, &mut |name, derived| {
        let stated = folder::plain_file(site, name).and_then(|file| {
            text::read_file(&file, FILE_LIMIT_MIB).map_err(|error| format!("cannot be read: {error:#}"))
        });
        let fault = match stated {
            Ok(stated) => first_difference(&stated, derived, 0).map(|difference| format!(": {difference}")),
            Err(why) => Some(format!(" {why}")),
        };
        findings.mismatches.extend(fault.map(|fault| format!("{}{fault}", name.display())));
        checked.insert(name.to_owned());
        pages += 1;
        Ok(())
    })?;
    findings.mismatches.extend(damaged.iter().map(|it| format!("{}: {}", it.path, it.reason)));
    findings.confirmed = format!("its {pages} pages and cards follow from {}", count(copies.len(), "intact folder"));
    findings.remark_on_authors_words(&stamp.presentation);
    if !withheld.is_empty() {
        let heading = "records are withheld, so the rounds, flags, warnings and the verdicts on the text and the answers rest on the author's word in:";
        findings.remark(heading, withheld);
    }
    let mut others = Vec::new();
    folder::list_files(site, Path::new(""), &mut others)?;
    others.retain(|name: &PathBuf| !checked.contains(name) && !name.starts_with(".git"));
    others.sort();
    if !others.is_empty() {
        findings.remark("no part of the site, and not checked:", others.iter().map(|name| name.display().to_string()));
    }
    Ok(findings)
}
