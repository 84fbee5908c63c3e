//! Which route each arm is asked on, and the translation that then gives all arms the same prompts.

use std::collections::{BTreeMap, BTreeSet};

use super::arm::Ready;
use crate::model::{Arm, ArmIdentity, Prompt, Route, WorkloadProfile};
use crate::plan::Resolved;
use crate::workload::{Case, Padding};

fn parts(resolved: &Resolved) -> impl Iterator<Item = (&Case, Prompt)> {
    resolved.cases.iter().flat_map(Case::parts).map(|case| (case, case.prompt("", Padding::default())))
}

fn routes_of(arms: &[ArmIdentity]) -> BTreeSet<Route> {
    arms.iter().map(|arm| arm.serving.route).collect()
}

/// The route that all cases were recorded for, if every arm has it and none was given another.
pub fn recorded(resolved: &Resolved, arms: &[(Ready, ArmIdentity)]) -> Option<Route> {
    let mut own = parts(resolved).map(|(_, prompt)| prompt.native.map(|native| native.route));
    let route = own.next()?.filter(|&first| own.all(|route| route == Some(first)))?;
    let speaks = |(arm, (ready, _)): (&Arm, &(Ready, _))| match (arm.route, arm.route()) {
        (None, Route::Chat) => ready.preset(resolved).is_some_and(|preset| preset.routes.contains_key(&route)),
        (_, given) => given == route,
    };
    resolved.plan.arms.iter().zip(arms).all(speaks).then_some(route)
}

/// A case's prompt as every arm gets it.
pub fn common(prompt: Prompt, arms: &[ArmIdentity]) -> Prompt {
    prompt.common_to(&routes_of(arms)).0
}

/// The workloads' profiles, with what it costs them to be sent on the arms' routes.
pub fn profiles(resolved: &Resolved, ready: &[Ready], arms: &[ArmIdentity]) -> BTreeMap<String, WorkloadProfile> {
    let (mut profiles, routes) = (resolved.profiles.clone(), routes_of(arms));
    for (case, prompt) in parts(resolved) {
        let Some(profile) = profiles.get_mut(&case.info.workload) else { continue };
        let own = prompt.native.as_ref().map(|native| native.route);
        let (common, lost) = prompt.common_to(&routes);
        profile.translated_from.extend(own.filter(|_| common.native.is_none()));
        profile.lost.extend(lost.iter().map(ToString::to_string));
        for (ready, arm) in ready.iter().zip(arms) {
            let route = arm.serving.route;
            let Some(api) = route.protocol().api() else { continue };
            if ready.preset(resolved).is_none_or(|preset| !preset.on(route).reads_request) {
                let set = case.request().iter().chain(ready.extra()).filter(|(_, value)| !value.is_null());
                let unread = set.filter(|(field, _)| api.lacks(field));
                profile
                    .lost
                    .extend(unread.map(|(field, _)| format!("`{field}`, unless arm `{}` reads it there", arm.name)));
            }
        }
    }
    profiles
}
