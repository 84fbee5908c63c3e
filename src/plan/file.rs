//! A plan's TOML, whose keys belong to the plan or to its annex.

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use crate::model::{Plan, PlanAnnex};
use crate::text;

pub(super) fn parse(toml: &str, place: &str) -> Result<(Plan, PlanAnnex)> {
    let attempt = || {
        let mut plan = DeTable::parse(toml)?;
        let known = serde_json::json!(PlanAnnex::default());
        let keys = known.as_object().into_iter().flat_map(|keys| keys.keys()).filter(|key| *key != "arms");
        let annex = keys.filter_map(|key| plan.get_mut().remove_entry(key.as_str())).collect();
        let annex = Spanned::new(plan.span(), annex);
        Ok((Plan::deserialize(Deserializer::from(plan))?, PlanAnnex::deserialize(Deserializer::from(annex))?))
    };
    attempt().map_err(|error| text::toml_error(&error, toml, place))
}
