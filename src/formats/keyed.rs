//! Between keys that name an arm (`mlx_tps`) and objects that a type can describe (`baseline: {key, tps}`).

use serde_json::{Map, Value};

pub type Object = Map<String, Value>;

/// The names that stand before `suffix` in the object's keys.
pub fn names(object: &Object, suffix: &str) -> Vec<String> {
    object.keys().filter_map(|key| key.strip_suffix(suffix)).map(str::to_owned).collect()
}

/// Moves each `<key>_<field>` into an object under `role`.
pub fn gather(object: &mut Object, role: &str, key: &str, fields: &[&str]) {
    let mut side = Object::from_iter([("key".to_owned(), key.into())]);
    for &field in fields {
        side.extend(object.shift_remove(&format!("{key}_{field}")).map(|value| (field.to_owned(), value)));
    }
    object.insert(role.to_owned(), side.into());
}

/// Undoes [`gather`] for the baseline and the candidate, keeping the order of the keys.
pub fn spread(object: &mut Object) {
    for (name, value) in std::mem::take(object) {
        match value {
            Value::Object(mut side) if name == "baseline" || name == "candidate" => {
                let key = side.shift_remove("key").unwrap_or_default();
                let key = key.as_str().unwrap_or_default();
                object.extend(side.into_iter().map(|(field, value)| (format!("{key}_{field}"), value)));
            }
            value => drop(object.insert(name, value)),
        }
    }
}

/// The objects in an array, or among an object's values.
pub fn children(value: Option<&mut Value>) -> Vec<&mut Object> {
    match value {
        Some(Value::Array(items)) => items.iter_mut().filter_map(Value::as_object_mut).collect(),
        Some(Value::Object(items)) => items.values_mut().filter_map(Value::as_object_mut).collect(),
        _ => Vec::new(),
    }
}
