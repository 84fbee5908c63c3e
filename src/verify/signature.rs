//! Who vouches for a run: a signature of its `SHA256SUMS`, checked by OpenSSH.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};

use super::Findings;
use crate::store::{SIGNATURE, SUMS, folder};

/// Ours, and the one that OpenSSH's manual suggests for any file.
const NAMESPACES: [&str; 2] = ["bench", "file"];

/// `signers` is a file in OpenSSH's format of allowed signers.
pub fn signature(dir: &Path, signers: Option<&Path>, findings: &mut Findings) -> Result<()> {
    let files = [SIGNATURE, SUMS].map(|name| folder::plain_file(dir, Path::new(name)));
    match (files, signers) {
        ([Ok(signature), Ok(sums)], Some(signers)) => match signer(&signature, &sums, signers)? {
            Ok(signer) => findings.confirmed += &format!("; {signer} signed it"),
            Err(fault) => findings.mismatches.push(format!("{SIGNATURE} {fault}")),
        },
        ([Ok(_), _], None) => findings.note("it is signed; to check by whom, give --signers FILE"),
        ([Err(why), _], Some(_)) => {
            findings.mismatches.push(format!("{SIGNATURE} {why}, so nobody vouches for this run"))
        }
        _ => {}
    }
    Ok(())
}

fn signer(signature: &Path, sums: &Path, signers: &Path) -> Result<Result<String, String>> {
    let help = "help: give a file with a line `NAME ssh-ed25519 KEY` for each signer that you trust";
    ensure!(signers.is_file(), "{} is not a file\n  {help}", signers.display());
    let ssh_keygen = |arguments: &[&str], input: Stdio| -> Result<Output> {
        let mut command = Command::new("ssh-keygen");
        command.arg("-Y").args(arguments).arg("-f").arg(signers).arg("-s").arg(signature).stdin(input);
        command.output().context("cannot run ssh-keygen\n  help: install OpenSSH 8.2 or later")
    };
    let found = ssh_keygen(&["find-principals"], Stdio::null())?;
    if !found.status.success() {
        return Ok(Err(format!("is damaged, or was made by no key that {} lists as `NAME KEY`", signers.display())));
    }
    for principal in String::from_utf8_lossy(&found.stdout).lines() {
        for namespace in NAMESPACES {
            if ssh_keygen(&["verify", "-I", principal, "-n", namespace], File::open(sums)?.into())?.status.success() {
                return Ok(Ok(principal.to_owned()));
            }
        }
    }
    Ok(Err(format!("does not fit {SUMS}: that has changed since, or was not signed with `-n bench`")))
}
