//! The secrets that this process has met. Whatever prints or stores asks here, so that no caller has to remember to.

use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard};

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{HIDDEN, Reach, Scrubber, looks, replace};

static KNOWN: LazyLock<RwLock<Scrubber>> = LazyLock::new(|| {
    let mut scrubber = Scrubber::default();
    scrubber.learn_environment();
    RwLock::new(scrubber)
});

impl Scrubber {
    /// From now on its secrets are hidden in all that is printed or stored.
    pub fn make_known(&self) {
        KNOWN.write().unwrap_or_else(PoisonError::into_inner).extend(self);
    }
}

fn known() -> RwLockReadGuard<'static, Scrubber> {
    KNOWN.read().unwrap_or_else(PoisonError::into_inner)
}

/// For a note or an error.
pub fn diagnostic(text: &str) -> String {
    known().diagnostic(text, HIDDEN)
}

/// For a result, whose ordinary words must stay.
pub fn printed(text: &str) -> String {
    known().content("", text, HIDDEN)
}

/// For someone's own words, such as a commit's subject, which may hold an address with a password of its own.
pub fn quoted(text: &str) -> String {
    let mut scrubber = known().clone();
    text.split_whitespace().filter(|word| word.contains("://")).for_each(|url| scrubber.learn_url(url));
    scrubber.diagnostic(text, HIDDEN)
}

/// The value as it may be stored. Figures are derived from it, so only what cannot occur by chance is hidden.
pub fn stored<T: Serialize>(value: &T) -> Stored<'_, T> {
    let mut scrubber = known().clone();
    scrubber.secrets.retain(|secret| secret.reach == Reach::Everywhere);
    if !scrubber.secrets.is_empty()
        && let Ok(mut json) = serde_json::to_value(value)
        && hide(&scrubber, "", &mut json)
    {
        return Stored::Scrubbed(json);
    }
    Stored::Whole(value)
}

pub enum Stored<'a, T> {
    Whole(&'a T),
    Scrubbed(Value),
}

impl<T: Serialize> Serialize for Stored<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Whole(value) => value.serialize(serializer),
            Self::Scrubbed(json) => json.serialize(serializer),
        }
    }
}

/// Returns whether anything was hidden. A commit's hash stays, although in a command it may have been taken for a key.
fn hide(scrubber: &Scrubber, name: &str, value: &mut Value) -> bool {
    let mut has_changed = false;
    match value {
        Value::String(text) if looks::names_a_hash(name) && looks::is_long_hex(text) => {}
        Value::String(text) => {
            let ranges = scrubber.find("", text, Reach::Everywhere);
            has_changed = !ranges.is_empty();
            if has_changed {
                *text = replace(text, ranges, HIDDEN);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| has_changed |= hide(scrubber, name, item)),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, it)| has_changed |= hide(scrubber, name, it)),
        _ => {}
    }
    has_changed
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_that_is_known_is_hidden_in_any_field_but_an_ordinary_word_and_a_hash_stay() {
        let (key, hash) = ("Vb3kN8qLw2ZrT6y", "9c1185a5c5e9fc54612808977ee8f548b2258d31");
        let mut scrubber = Scrubber::default();
        [key, hash, "marmalade"].iter().for_each(|secret| scrubber.learn("key", secret));
        scrubber.make_known();
        let value = json!({"new": [{"field": format!("a {key} b")}], "key": "marmalade", "commit": hash});
        let expected = json!({"new": [{"field": "a [secret] b"}], "key": "marmalade", "commit": hash});
        assert_eq!(json!(stored(&value)), expected);
        assert_eq!(diagnostic(&format!("{key} marmalade")), "[secret] [secret]");
    }

    #[test]
    fn a_subject_loses_its_keys_and_keeps_its_prose() {
        let subject = "token: fetch https://me:open-sesame@hub.example/m with hf_abcDEFghiJKLmnoPQRstuVWX";
        assert_eq!(quoted(subject), "token: fetch https://me:[secret]@hub.example/m with [secret]");
    }
}
