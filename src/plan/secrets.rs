//! Keeps secrets and the home directory out of everything that is stored or printed.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use reqwest::Url;
use serde_json::Value;

use super::paths;
use crate::model::Plan;
use crate::text;

const HIDDEN: &str = "[secret]";
/// A shorter secret is hidden only where it stands alone: it would occur by chance inside other text.
const SHORTEST_INSIDE_TEXT: usize = 4;

#[derive(Debug, Clone, Default)]
pub struct Redactor {
    secrets: Vec<String>,
    home: Option<String>,
}

impl Redactor {
    /// Knows the secrets in a plan, and those in the environment, which started servers inherit.
    pub fn new(plan: &Plan) -> Self {
        let inherited = std::env::vars_os().filter(|(name, _)| names_a_secret(&name.to_string_lossy()));
        // An inherited `..._KEY=true` is a setting, not a credential.
        let mut secrets: Vec<String> =
            inherited.filter_map(|(_, value)| value.into_string().ok()).filter(|value| value.len() >= 8).collect();
        collect(&serde_json::json!([plan.request, plan.preset]), &mut secrets);
        for arm in &plan.arms {
            secrets.extend(arm.api_key_env.iter().filter_map(|variable| api_key(variable).ok()));
            let lists = (&arm.args, &arm.command, &arm.generate);
            collect(&serde_json::json!([arm.target, arm.request, arm.env, lists]), &mut secrets);
        }
        secrets.retain(|secret| !secret.is_empty() && secret != HIDDEN);
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self { secrets, home: paths::home() }
    }

    pub fn text(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in &self.secrets {
            if secret.len() >= SHORTEST_INSIDE_TEXT || text == *secret {
                text = text.replace(secret, HIDDEN);
            } else {
                text = text.replace(&format!(":{secret}@"), &format!(":{HIDDEN}@"));
            }
        }
        self.without_home(&text)
    }

    pub fn list(&self, texts: &[String]) -> Vec<String> {
        texts.iter().map(|text| self.text(text)).collect()
    }

    pub fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.json(field)),
            _ => {}
        }
    }

    /// The plan as the manifest holds it.
    pub fn plan(&self, plan: &Plan) -> Plan {
        let mut plan = plan.clone();
        plan.workloads.iter_mut().chain(&mut plan.corpus).for_each(|file| *file = self.without_home(file));
        plan.request.values_mut().chain(plan.preset.values_mut()).for_each(|value| self.json(value));
        for arm in &mut plan.arms {
            let files = [&mut arm.model, &mut arm.draft, &mut arm.bin].into_iter().flatten();
            files.for_each(|file| *file = self.without_home(file));
            let lists = [&mut arm.args, &mut arm.command].into_iter().chain(&mut arm.generate).flatten();
            lists.chain(arm.env.values_mut()).chain([&mut arm.target]).for_each(|text| *text = self.text(text));
            arm.request.values_mut().for_each(|value| self.json(value));
        }
        plan
    }

    pub fn without_home(&self, text: &str) -> String {
        let Some(home) = &self.home else { return text.to_owned() };
        let in_a_name = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        text::replace_word(text, home, "~", in_a_name)
    }
}

impl Plan {
    /// A stored plan that held secrets cannot be run as it stands.
    pub fn lacks_secrets(&self) -> bool {
        serde_json::to_string(self).is_ok_and(|json| json.contains(HIDDEN))
    }
}

/// The key in an environment variable.
pub fn api_key(variable: &str) -> Result<String> {
    match std::env::var(variable) {
        Ok(key) if !key.trim().is_empty() => Ok(key.trim().to_owned()),
        // Named only if it looks like a variable, in case the key itself was typed in its place.
        _ if variable.chars().any(char::is_lowercase) => {
            bail!("the API key's variable is not set\n  help: give the variable's name, not the key, and export it")
        }
        _ => bail!("the variable {variable} is not set\n  help: export the API key in it"),
    }
}

/// `HF_TOKEN` and `--api-key`, but not `--max-tokens`.
fn names_a_secret(name: &str) -> bool {
    const LAST_WORDS: [&str; 11] = [
        "key",
        "keys",
        "apikey",
        "token",
        "secret",
        "password",
        "passwd",
        "auth",
        "authorization",
        "credentials",
        "sig",
    ];
    name.rsplit(['_', '-', '.']).next().is_some_and(|word| LAST_WORDS.contains(&word.to_lowercase().as_str()))
}

/// Finds secrets by the name of their field, by the flag before them, or by their place in a URL.
fn collect(value: &Value, secrets: &mut Vec<String>) {
    match value {
        Value::String(text) => {
            secrets.extend(
                text.split_once('=')
                    .filter(|(name, _)| !name.contains('?') && names_a_secret(name))
                    .map(|(_, value)| value.into()),
            );
            secrets.extend(in_url(text));
        }
        Value::Array(items) => {
            for [flag, value] in items.array_windows() {
                if flag.as_str().is_some_and(|flag| flag.starts_with('-') && names_a_secret(flag)) {
                    secrets.extend(value.as_str().map(str::to_owned));
                }
            }
            items.iter().for_each(|item| collect(item, secrets));
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                secrets.extend(field.as_str().filter(|_| names_a_secret(name)).map(str::to_owned));
                collect(field, secrets);
            }
        }
        _ => {}
    }
}

/// As typed, because that is how they would be stored; and decoded, as a server might echo them.
fn in_url(text: &str) -> Vec<String> {
    let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
    let credentials = rest.rsplit_once('@').map(|(credentials, _)| credentials);
    // A user name with no password is a token. Without a scheme, `name@version` is no URL.
    let password = credentials.and_then(|both| both.split_once(':').map(|(_, password)| password));
    let typed = password.or(credentials.filter(|user| rest.len() < text.len() && !user.contains('/')));
    let query = text.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
    let in_query = query.filter_map(|pair| pair.split_once('=')).filter(|(name, _)| names_a_secret(name));
    let mut found: Vec<String> = in_query.map(|(_, value)| value).chain(typed).map(str::to_owned).collect();
    found.extend(Url::parse(text).ok().and_then(|url| url.password().map(str::to_owned)));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_plan_holds_no_secret() {
        let flags = [
            "a=http://me:p@ss-one@localhost:1/v1?api-key=ss-two&v=2",
            "b=vllm,args=--api-key ss-three --hf-token=ss-four --max-tokens 4096,env=HF_TOKEN=ss-five",
            "c=me:pw@localhost:1,request.extra.api_key=ss-six",
        ];
        let plan = Plan { arms: flags.iter().map(|flag| flag.parse().unwrap()).collect(), ..Default::default() };
        let stored = Redactor::new(&plan).plan(&plan);
        let json = serde_json::to_string(&stored).unwrap();
        assert!(!json.contains("ss-") && !json.contains(":pw@"), "{json}");
        assert!(json.contains("4096") && json.contains("v=2"));
        assert!(stored.lacks_secrets() && !plan.lacks_secrets());
    }

    #[test]
    fn only_the_home_directory_itself_becomes_a_tilde() {
        let redactor = Redactor { secrets: Vec::new(), home: Some("/home/me".into()) };
        assert_eq!(redactor.text("-m=/home/me/a /home/men /x/home/me '/home/me'"), "-m=~/a /home/men /x/home/me '~'");
    }
}
