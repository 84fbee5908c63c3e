//! Grouping and joining that keep the order in which things were given.

use std::collections::{BTreeMap, BTreeSet};

/// Groups in the order of their first members.
pub fn group_by<T, K: Ord + Clone>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<(K, Vec<T>)> {
    let (mut groups, mut places) = (Vec::<(K, Vec<T>)>::new(), BTreeMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

/// Each item once, in the order of first appearance.
pub fn distinct<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    distinct_by(items, T::clone)
}

/// The first item of each key.
pub fn distinct_by<T, K: Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(|item| seen.insert(key(item))).collect()
}

/// The parts that are not empty, joined.
pub fn join<S: AsRef<str>>(parts: impl IntoIterator<Item = S>, separator: &str) -> String {
    let parts: Vec<S> = parts.into_iter().collect();
    parts.iter().map(S::as_ref).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(separator)
}

/// `a, b and 3 more`.
pub fn first_few<S: AsRef<str>>(names: &[S], limit: usize) -> String {
    let shown = join(names.iter().take(limit), ", ");
    if names.len() > limit { format!("{shown} and {} more", names.len() - limit) } else { shown }
}

/// As many of these cases as a sentence has room for.
pub fn some_cases(cases: &[String]) -> String {
    first_few(cases, 8)
}

/// The labelled findings that are known.
pub fn known<const N: usize>(findings: [(&str, Option<String>); N]) -> Vec<(String, String)> {
    let entry = |(label, finding): (&str, Option<String>)| Some((label.to_owned(), finding?));
    findings.into_iter().filter_map(entry).filter(|(_, finding)| !finding.is_empty()).collect()
}
