//! A plan's TOML, and the second spellings that it allows.

use anyhow::Result;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use crate::model::Plan;
use crate::text;

pub(super) fn parse(toml: &str, place: &str) -> Result<Plan> {
    let explain = |error| text::toml_error(&error, toml, place);
    let mut table = DeTable::parse(toml).map_err(explain)?;
    spell_rates(table.get_mut());
    spell_versions(table.get_mut());
    let mut plan = Plan::deserialize(Deserializer::from(table)).map_err(explain)?;
    if let ([rate], None) = (&plan.rates[..], plan.rate) {
        (plan.rate, plan.rates) = (Some(*rate), Vec::new());
    }
    Ok(plan)
}

/// `rate = [1, 2, 4]` is `rates`.
fn spell_rates(table: &mut DeTable) {
    if !table.contains_key("rates")
        && table.get("rate").is_some_and(|rate| rate.get_ref().is_array())
        && let Some((key, rates)) = table.remove_entry("rate")
    {
        table.insert(Spanned::new(key.span(), "rates".into()), rates);
    }
}

/// An arm's `labels.version` is its `version`.
fn spell_versions(table: &mut DeTable) {
    for (key, value) in table.iter_mut() {
        let ("arm" | "arms", DeValue::Array(arms)) = (key.get_ref().as_ref(), value.get_mut()) else { continue };
        for arm in arms.iter_mut() {
            if let DeValue::Table(arm) = arm.get_mut()
                && let Some(DeValue::Table(labels)) = arm.get_mut("labels").map(Spanned::get_mut)
                && let Some((key, version)) = labels.remove_entry("version")
            {
                arm.insert(key, version);
            }
        }
    }
}
