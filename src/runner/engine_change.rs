//! Whether the engines of earlier runs are still the ones that a plan would start.

use std::path::Path;

use anyhow::Result;

use super::{arm, identity};
use crate::model::ArmIdentity;
use crate::plan::Resolved;
use crate::{hash, home};

/// The first way in which an arm is no longer what it was in a run, as a clause. No server is started.
pub async fn engine_change(resolved: &Resolved, earlier: &[ArmIdentity]) -> Result<Option<String>> {
    for (_, now) in arm::prepare(resolved).await? {
        let mut before = earlier.iter().filter(|before| before.name == now.name);
        if let Some(change) = before.find_map(|before| change_between(before, &now)) {
            return Ok(Some(change));
        }
    }
    // A rebuild may leave the program as it was, and change only the libraries that it loads.
    for library in crate::lists::distinct_by(earlier.iter().flat_map(|arm| &arm.libraries), |it| (&it.path, &it.sha256))
    {
        let file = home::expand(&library.path);
        if !Path::new(&file).is_file() || hash::of_file(Path::new(&file))? != library.sha256 {
            return Ok(Some(format!("the library {} has changed", library.path)));
        }
    }
    Ok(None)
}

/// The first fact that both state of an arm, and state differently, as a clause.
pub fn change_between(before: &ArmIdentity, now: &ArmIdentity) -> Option<String> {
    let known = identity::facts(before);
    let differs = |(what, value): &(String, String)| known.iter().any(|fact| fact.0 == *what && fact.1 != *value);
    identity::facts(now).into_iter().find(differs).map(|(what, _)| format!("the engine's {what} has changed"))
}
