//! Keeps a plan's secrets and the home directory out of everything that is stored or printed.

use anyhow::{Result, bail};
use itertools::Itertools;
use regex_lite::Regex;
use serde_json::{Map, Value, json};

use crate::home;
use crate::model::{Arm, Labels, Outcome, Plan, Reply};
use crate::text::secrets::{HIDDEN, Scrubber};
use crate::wire;
use crate::workload::Case;

/// The scrubber, having learnt the secrets of one plan. Making one also makes them known to all that prints or stores.
#[derive(Debug, Clone, Default)]
pub struct Redactor {
    scrubber: Scrubber,
    home: home::Spellings,
}

impl Redactor {
    /// Knows the secrets in a plan, and those in the environment, which started servers inherit.
    pub fn new(plan: &Plan) -> Self {
        Self::of_whole_plan(plan, &[], &[])
    }

    /// [`Self::new`], with the secrets in the user's preset files and the cases' request fields.
    pub(crate) fn of_whole_plan(plan: &Plan, preset_files: &[Value], cases: &[Case]) -> Self {
        let mut scrubber = Scrubber::default();
        scrubber.learn_environment();
        scrubber.learn_json(&json!({"request": plan.request, "preset": plan.preset}));
        preset_files.iter().for_each(|file| scrubber.learn_json(file));
        for arm in &plan.arms {
            if let Some(key) = arm.api_key_env.as_deref().and_then(|variable| api_key(variable).ok()) {
                scrubber.learn("Bearer", &key);
            }
            scrubber.learn_json(&json!({"request": arm.request, "env": arm.env, "generate": arm.generate}));
            scrubber.learn_arguments(&[&arm.command[..], &arm.args].concat());
            scrubber.learn_arguments(&[&arm.target]);
        }
        scrubber.learn_arguments(&plan.build.iter().flat_map(|build| ["sh", "-c", build]).collect::<Vec<_>>());
        let models = plan
            .arms
            .iter()
            .flat_map(|arm| arm.model.iter().chain(&arm.draft))
            .chain(&plan.reference)
            .chain(&plan.repo);
        models.filter(|model| model.contains("://")).for_each(|url| scrubber.learn_url(url));
        for (name, template) in plan.arms.iter().flat_map(|arm| &arm.headers) {
            // An unset variable is reported when the arm is prepared.
            let _ = wire::header_value(name, template, &mut scrubber);
        }
        for (name, field) in cases.iter().flat_map(Case::parts).flat_map(Case::request) {
            scrubber.learn_fields(name, field);
        }
        for arm in &plan.arms {
            let names = [&arm.name, &arm.target].into_iter().chain(&arm.dialect).chain(&arm.model);
            names.chain(&plan.workloads).for_each(|name| scrubber.allow(name));
        }
        scrubber.make_known();
        Self { scrubber, home: home::Spellings::current() }
    }

    /// Also hides the secrets of another plan.
    pub(crate) fn extend(&mut self, other: &Self) {
        self.scrubber.extend(&other.scrubber);
    }

    pub(crate) fn scrubber(&self) -> &Scrubber {
        &self.scrubber
    }

    /// For a line of a log, or an error's message.
    pub fn text(&self, text: &str) -> String {
        self.without_home(&self.scrubber.diagnostic(text, HIDDEN))
    }

    /// For a name, a path or an address. A key that is an ordinary word is hidden there only where it is used as one.
    pub(crate) fn name(&self, text: &str) -> String {
        self.setting("", text)
    }

    /// `text` follows the flag or stands in the field `name`.
    pub(crate) fn setting(&self, name: &str, text: &str) -> String {
        self.without_home(&self.scrubber.content(name, text, HIDDEN))
    }

    /// For the arguments of a command.
    pub fn list(&self, texts: &[String]) -> Vec<String> {
        let flags = [""].into_iter().chain(texts.iter().map(String::as_str));
        // A varied key stands in a list, far from the flag that shows it to be one.
        let hide = |(flag, text): (&str, &String)| match flag == "--vary" || text.starts_with("--vary=") {
            true => self.text(text),
            false => self.setting(flag, text),
        };
        flags.zip(texts).map(hide).collect()
    }

    pub(crate) fn field(&self, name: &str, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.setting(name, text),
            Value::Number(number) if self.setting(name, &number.to_string()) == HIDDEN => *value = HIDDEN.into(),
            Value::Array(items) => {
                // A string may be the value of the flag before it.
                let mut flag = String::new();
                for item in items {
                    if let Value::String(text) = item {
                        let hidden = self.setting(&flag, text);
                        flag = std::mem::replace(text, hidden);
                    }
                    self.field(name, item);
                }
            }
            Value::Object(fields) => self.fields(fields),
            _ => {}
        }
    }

    fn fields(&self, fields: &mut Map<String, Value>) {
        fields.iter_mut().for_each(|(name, field)| self.field(name, field));
    }

    /// For the text of a prompt, which is otherwise kept as it was sent.
    pub(crate) fn prompt(&self, text: &str) -> String {
        self.scrubber.content("", text, HIDDEN)
    }

    /// Takes out what a server has echoed, even if it came a token at a time.
    pub(crate) fn reply(&self, reply: &mut Reply) {
        match &mut reply.outcome {
            Outcome::Failed { message, .. } | Outcome::Skipped { reason: message } => *message = self.text(message),
            Outcome::Complete { finish_reason } => self.scrubber.mask([finish_reason]),
        }
        self.scrubber.mask(reply.reads.iter_mut().map(|read| &mut read.text));
        self.scrubber.mask(reply.reads.iter_mut().map(|read| &mut read.reasoning));
        let calls = reply.reads.iter_mut().flat_map(|read| &mut read.tool_calls);
        self.scrubber.mask(calls.flat_map(|call| [&mut call.name, &mut call.arguments]));
    }

    /// The plan as the manifest holds it.
    pub fn plan(&self, plan: &Plan) -> Plan {
        let mut plan = plan.clone();
        plan.workloads.iter_mut().chain(&mut plan.corpus).for_each(|file| *file = self.without_home(file));
        self.fields(&mut plan.request);
        self.fields(&mut plan.preset);
        for name in [&mut plan.reference, &mut plan.trace, &mut plan.repo, &mut plan.build].into_iter().flatten() {
            *name = self.name(name);
        }
        plan.prompt_template = plan.prompt_template.map(|template| self.prompt(&template));
        plan.arms.iter_mut().for_each(|arm| self.arm(arm));
        plan
    }

    fn arm(&self, arm: &mut Arm) {
        let Labels { engine, label, weights, drafting, .. } = &mut arm.labels;
        let names = [&mut arm.model, &mut arm.draft, &mut arm.bin, engine, label, weights, drafting];
        for name in names.into_iter().flatten().chain([&mut arm.target]) {
            *name = self.name(name);
        }
        // The arguments go on from the command, which may end in a flag.
        arm.args = self.list(&[&arm.command[..], &arm.args].concat()).split_off(arm.command.len());
        for command in [&mut arm.command].into_iter().chain(&mut arm.generate) {
            *command = self.list(command);
        }
        arm.env.iter_mut().for_each(|(name, value)| *value = self.setting(name, value));
        self.fields(&mut arm.request);
        arm.certificate = arm.certificate.as_deref().map(|file| self.without_home(file));
        arm.headers.iter_mut().for_each(|(name, value)| *value = self.setting(name, value));
    }

    pub fn without_home(&self, text: &str) -> String {
        self.home.shorten(text)
    }

    /// Whether `stored` could be what any version of bench stored for `given`. What was hidden matches anything.
    pub(crate) fn could_be(&self, stored: &Value, given: &Value) -> bool {
        match (stored, given) {
            (Value::String(stored), Value::String(given)) => {
                let (stored, given) = (self.without_home(stored), self.without_home(given));
                let pattern = || stored.split(HIDDEN).map(regex_lite::escape).join(".+");
                let fits = || Regex::new(&format!("(?s)^{}$", pattern())).is_ok_and(|it| it.is_match(&given));
                stored == given || (stored.contains(HIDDEN) && fits())
            }
            (Value::Array(stored), Value::Array(given)) => {
                stored.len() == given.len() && stored.iter().zip(given).all(|(a, b)| self.could_be(a, b))
            }
            (Value::Object(stored), Value::Object(given)) => {
                let same = |(key, a): (&String, &Value)| given.get(key).is_some_and(|b| self.could_be(a, b));
                stored.len() == given.len() && stored.iter().all(same)
            }
            _ => stored == given || stored == HIDDEN,
        }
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
    fn a_stored_plan_matches_the_given_one_whatever_was_hidden_of_it() {
        let redactor = Redactor { scrubber: Scrubber::default(), home: home::Spellings::of("/home/me") };
        let given = json!({"args": ["/home/me/m", "a (key) b"], "pin": 123_456});
        assert!(redactor.could_be(&json!({"args": ["~/m", "a ([secret]) b"], "pin": "[secret]"}), &given));
        assert!(!redactor.could_be(&json!({"args": ["~/m", "c ([secret]) b"], "pin": 123_456}), &given));
    }
}
