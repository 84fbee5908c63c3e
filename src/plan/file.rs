//! A plan's TOML, whose keys belong to the plan and its arms or to their annexes.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use crate::model::{Arm, ArmAnnex, Plan, PlanAnnex};
use crate::text;

pub(super) fn parse(toml: &str, place: &str) -> Result<(Plan, PlanAnnex)> {
    split(toml).map_err(|error| text::toml_error(&error, toml, place))
}

fn split(toml: &str) -> Result<(Plan, PlanAnnex), toml::de::Error> {
    let mut table = DeTable::parse(toml)?;
    spell_rates(table.get_mut());
    let mut arm_annexes: Vec<ArmAnnex> = Vec::new();
    for (key, value) in table.get_mut().iter_mut() {
        let ("arm" | "arms", DeValue::Array(arms)) = (key.get_ref().as_ref(), value.get_mut()) else { continue };
        for arm in arms.iter_mut() {
            if let DeValue::Table(arm) = arm.get_mut() {
                lift_version(arm);
                arm_annexes.push(take_annex::<Arm, _>(arm)?);
            }
        }
    }
    let mut annex: PlanAnnex = take_annex::<Plan, _>(table.get_mut())?;
    let mut plan = Plan::deserialize(Deserializer::from(table))?;
    for (arm, of_arm) in plan.arms.iter().zip(arm_annexes) {
        annex.set_arm(&arm.name, of_arm);
    }
    if let ([rate], None) = (&annex.rates[..], plan.rate) {
        (plan.rate, annex.rates) = (Some(*rate), Vec::new());
    }
    Ok((plan, annex))
}

/// `rate = [1, 2, 4]` is the annex's `rates`.
fn spell_rates(table: &mut DeTable) {
    if !table.contains_key("rates")
        && table.get("rate").is_some_and(|rate| rate.get_ref().is_array())
        && let Some((key, rates)) = table.remove_entry("rate")
    {
        table.insert(Spanned::new(key.span(), "rates".into()), rates);
    }
}

/// `labels.version` is the annex's `version`.
fn lift_version(arm: &mut DeTable) {
    if let Some(DeValue::Table(labels)) = arm.get_mut("labels").map(Spanned::get_mut)
        && let Some((key, version)) = labels.remove_entry("version")
    {
        arm.insert(key, version);
    }
}

fn take_annex<Released, Annex>(table: &mut DeTable) -> Result<Annex, toml::de::Error>
where
    Released: Default + Serialize,
    Annex: Default + Serialize + DeserializeOwned,
{
    let (annex, own) =
        std::mem::take(table).into_iter().partition(|(key, _)| is_annex_key::<Released, Annex>(key.get_ref()));
    *table = DeTable::from_iter::<Vec<_>>(own);
    Annex::deserialize(Deserializer::from(Spanned::new(0..0, DeTable::from_iter::<Vec<_>>(annex))))
}

/// A misspelt key goes with the key that it is nearest to, so that the error can suggest that one.
pub(super) fn is_annex_key<Released: Default + Serialize, Annex: Default + Serialize>(key: &str) -> bool {
    fn keys<T: Default + Serialize>() -> Vec<String> {
        serde_json::json!(T::default()).as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect()
    }
    let mut annex = keys::<Annex>();
    // In a file, `arms` is another spelling of the plan's `arm`.
    annex.retain(|key| key != "arms");
    text::nearest(key, annex.iter().chain(&keys::<Released>())).is_some_and(|nearest| annex.contains(nearest))
}
