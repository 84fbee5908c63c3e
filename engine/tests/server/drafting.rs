//! Drafting never changes what the model says.

use serde_json::json;

use crate::client::{Reply, Served, events};
use crate::oracle::{Case, Oracle, successor};
use crate::tiny::Tiny;

/// Something for lookup to copy from.
const TOPIC: &str = "abcdefghijklmnopqrstuvwxyzabcdefghijklmnopqrstuvwxyz";

/// The length of fixed drafts.
const DRAFT: usize = 3;

/// One module of tests for each pairing of a model and a drafter, so that a failure names its pair.
macro_rules! pairings {
    ($($name:ident: $model:ident, $draft:expr, $reported:literal;)*) => {$(
        mod $name {
            use super::*;

            fn pairing() -> Pairing {
                Pairing { model: Tiny::$model, draft: $draft.into(), reported: $reported }
            }

            #[test]
            fn greedy_text_is_unchanged_with_drafts_accepted_rejected_and_partly_accepted() {
                pairing().check_greedy();
            }

            #[test]
            fn text_is_unchanged_in_a_batch_with_lengths_that_adapt() {
                pairing().check_batch();
            }

            #[test]
            fn drafts_still_hold_after_a_cached_prefix() {
                pairing().check_cached();
            }

            #[test]
            fn sampled_text_keeps_its_distribution() {
                pairing().check_distribution();
            }

            #[test]
            fn drafts_stop_at_the_end_of_the_context() {
                pairing().check_full_context();
            }
        }
    )*};
}

pairings! {
    llama_lookup: Llama, "lookup", "lookup";
    llama_model: Llama, Tiny::Draft.path(), "model";
    llama_dflash: Llama, format!("dflash:{}", Tiny::Dflash.path()), "dflash";
    llama_eagle3: Llama, format!("eagle3:{}", Tiny::Eagle3.path()), "eagle3";
    llama_dflash2: Llama, format!("dflash2:{}", Tiny::Dflash2.path()), "dflash2";
    llama_dspark: Llama, format!("dspark:{}", Tiny::Dspark.path()), "dspark";
    hybrid_dspark_with_bonus_anchor: Hybrid, Tiny::DsparkWithBonusAnchor.path(), "dspark";
    hybrid_lookup: Hybrid, "lookup", "lookup";
    hybrid_model: Hybrid, Tiny::Draft.path(), "model";
    hybrid_mtp: Hybrid, "mtp", "mtp";
    hybrid_mtp_file: Trunk, format!("mtp:{}", Tiny::Mtp.path()), "mtp";
    hybrid_dflash: Hybrid, Tiny::Dflash.path(), "dflash";
    hybrid_eagle3: Hybrid, Tiny::Eagle3.path(), "eagle3";
    hybrid_auto: Hybrid, "auto", "mtp+lookup";
}

struct Pairing {
    model: Tiny,
    draft: String,
    reported: &'static str,
}

impl Pairing {
    fn start(&self, flags: &[&str]) -> Served {
        Served::start(self.model, &[&["--draft", &self.draft], flags].concat())
    }

    /// A whole draft at every step, whatever this machine's timings say.
    fn start_fixed(&self, flags: &[&str]) -> Served {
        self.start(&[&["--draft-fixed", "--draft-max", &DRAFT.to_string()], flags].concat())
    }

    /// A drafter that is given the wrong hidden states or positions leaves the text alone, and only gets fewer right.
    #[track_caller]
    fn assert_drafts_held(&self, reply: &Reply) {
        assert_eq!(reply.tokens, 1 + reply.steps + reply.accepted, "{reply:?}");
        let least = self.ideal_accepted(reply.text.as_bytes()).map_or(reply.tokens / 4, |ideal| ideal - DRAFT);
        assert!((least..reply.drafted).contains(&reply.accepted), "wanted {least} accepted: {reply:?}");
    }

    /// How many drafted letters of `text` hold if the tiny drafter works as built. Its first draft is counted as
    /// right, since that one starts from the prompt.
    fn ideal_accepted(&self, text: &[u8]) -> Option<usize> {
        // Where the drafter starts counting from, for the letter `ahead` of the `last` one.
        let source: fn(usize, usize) -> Option<usize> = match self.reported {
            "model" | "dspark" => |last, _| Some(last),
            "mtp" | "eagle3" => |last, _| last.checked_sub(1),
            "dflash" | "dflash2" => |last, ahead| (last + ahead).checked_sub(DRAFT),
            _ => return None,
        };
        let (mut last, mut accepted) = (0, 0);
        while last + 1 < text.len() {
            let holds = |&ahead: &usize| {
                let count_on = |from: usize| (from..last + ahead).fold(text[from], |letter, _| successor(letter));
                last + ahead + 1 < text.len()
                    && source(last, ahead).is_none_or(|from| count_on(from) == text[last + ahead])
            };
            let held = (1..=DRAFT).take_while(holds).count();
            (last, accepted) = (last + 1 + held, accepted + held);
        }
        Some(accepted)
    }

    fn check_greedy(&self) {
        let (server, case) = (self.start_fixed(&[]), Oracle::new(self.model).case(TOPIC, 100));
        assert_eq!(server.json("/props")["draft"], self.reported);
        let reply = server.answers(&case);
        self.assert_drafts_held(&reply);
        assert_eq!(
            (server.metric("draft_tokens_total"), server.metric("draft_accepted_tokens_total")),
            (reply.drafted, reply.accepted)
        );

        // A step's tokens come in one event: one if its draft was rejected, four if all of it held.
        let texts: Vec<String> = events(server.ask(&case.with(json!({"stream": true}))))
            .filter_map(|event| event["choices"][0]["delta"]["content"].as_str().map(str::to_owned))
            .collect();
        assert_eq!(texts.concat(), case.answer);
        let seen = |lengths: &[usize]| texts[1..texts.len() - 1].iter().any(|text| lengths.contains(&text.len()));
        assert!(seen(&[1]) && seen(&[2, 3]) && seen(&[4]), "{texts:?}");
    }

    fn check_batch(&self) {
        let mut oracle = Oracle::new(self.model);
        let cases: Vec<Case> = (0..6).map(|n| oracle.case(&TOPIC[n * 7..], 70 - n * 5)).collect();
        self.start(&["--parallel", "4"]).answers_together(&cases);
        // `off` gives each stream a cache of its own.
        for attention in ["auto", "off"] {
            for reply in self.start_fixed(&["--parallel", "4", "--flash-attn", attention]).answers_together(&cases) {
                assert_eq!(reply.tokens, 1 + reply.steps + reply.accepted);
            }
        }
    }

    fn check_cached(&self) {
        let (server, mut oracle) = (self.start_fixed(&[]), Oracle::new(self.model));
        let first = oracle.case(TOPIC, 80);
        server.answers(&first);
        let again = server.answers(&first);
        assert!(again.cached > 0, "{again:?}");
        self.assert_drafts_held(&again);
        let next = server.answers(&oracle.follow_up(&first, 80));
        assert!(next.cached >= first.prompt_tokens, "{next:?}");
        self.assert_drafts_held(&next);
    }

    /// Accepting a draft too readily makes the expected letter too common; a bad replacement for a rejected one
    /// makes the text too surprising, or too little. Each is compared with the oracle's own odds.
    fn check_distribution(&self) {
        const TEMPERATURE: f64 = 1.5;
        let (server, mut oracle) = (self.start_fixed(&[]), Oracle::new(self.model));
        let case = oracle.case(TOPIC, 40);
        let (mut in_order, mut surprise, mut accepted, mut drafted) =
            (Deviation::default(), Deviation::default(), 0, 0);
        for seed in 0..20 {
            let reply = server.chat(&case.with(json!({"temperature": TEMPERATURE, "seed": seed})));
            (accepted, drafted) = (accepted + reply.accepted, drafted + reply.drafted);
            let odds = oracle.probabilities(&case, &reply.text, TEMPERATURE);
            for (pair, odds) in reply.text.as_bytes().windows(2).zip(&odds[1..]) {
                in_order.add(odds, pair[1], |token| f64::from(token == usize::from(successor(pair[0]))));
                surprise.add(odds, pair[1], |token| -odds[token].ln());
            }
        }
        assert!(accepted > 40 && drafted > accepted + 40, "{accepted} of {drafted}");
        assert!(in_order.sigmas() < 4.0 && surprise.sigmas() < 4.0, "{} {}", in_order.sigmas(), surprise.sigmas());
    }

    fn check_full_context(&self) {
        let case = Oracle::new(self.model).case(&TOPIC.repeat(4)[..190], 24);
        // llama.cpp allocates in blocks of 256, so only such a size leaves a draft no spare room.
        let reply = self.start_fixed(&["--context", "256"]).chat(&case.with(json!({"max_tokens": 999})));
        assert_eq!((&*reply.finish, reply.prompt_tokens + reply.tokens), ("length", 256));
        assert_eq!(reply.text, case.answer[..reply.tokens]);
    }
}

/// How far the sum of a score over sampled tokens is from what their odds predict.
#[derive(Default)]
struct Deviation {
    excess: f64,
    variance: f64,
}

impl Deviation {
    fn add(&mut self, odds: &[f64], sampled: u8, score: impl Fn(usize) -> f64) {
        let moment = |power| odds.iter().enumerate().map(|(token, odds)| odds * score(token).powi(power)).sum::<f64>();
        self.excess += score(sampled.into()) - moment(1);
        self.variance += moment(2) - moment(1).powi(2);
    }

    fn sigmas(&self) -> f64 {
        self.excess.abs() / self.variance.sqrt()
    }
}

#[test]
fn without_drafting_each_step_gives_one_token() {
    for model in [Tiny::Llama, Tiny::Hybrid] {
        let reply = Served::start(model, &["--draft", "none"]).answers(&Oracle::new(model).case(TOPIC, 60));
        assert_eq!((reply.drafted, reply.accepted, reply.steps), (0, 0, 59));
    }
}

#[test]
fn long_drafts_are_taken_back_exactly() {
    for model in [Tiny::Llama, Tiny::Hybrid] {
        let server = Served::start(model, &["--draft", "lookup", "--draft-fixed", "--draft-max", "24"]);
        let reply = server.answers(&Oracle::new(model).case(TOPIC, 100));
        assert!(reply.drafted > reply.accepted + 24, "{reply:?}");
    }
}

#[test]
fn an_anchor_first_block_gives_as_many_guesses_as_it_has_rows() {
    let case = Oracle::new(Tiny::Llama).case(TOPIC, 100);
    for (head, flags, longest) in [
        (Tiny::Dspark, &[][..], 4),
        (Tiny::Dspark, &["--draft-max", "1"], 1),
        (Tiny::DsparkWithBonusAnchor, &["--draft-max", "9"], 3),
    ] {
        let server = Served::start(Tiny::Llama, &[&["--draft", &head.path(), "--draft-fixed"], flags].concat());
        let (chunks, _) = server.chunks(&case.with(json!({})));
        assert_eq!(chunks.concat(), case.answer);
        assert_eq!(chunks.iter().map(String::len).max(), Some(1 + longest), "{head:?} {flags:?}");
    }
}

#[test]
fn a_recurrent_draft_model_goes_back_after_each_draft() {
    // It is the model itself, so it guesses wrong only if its state is.
    let flags = ["--draft", &Tiny::Trunk.path(), "--draft-fixed", "--draft-max", "3"];
    let reply = Served::start(Tiny::Trunk, &flags).answers(&Oracle::new(Tiny::Trunk).case(TOPIC, 100));
    assert_eq!(reply.accepted, reply.drafted);
    let reply = Served::start(Tiny::Llama, &flags).answers(&Oracle::new(Tiny::Llama).case(TOPIC, 100));
    assert!((25..reply.drafted - 10).contains(&reply.accepted), "{reply:?}");
}

#[test]
fn lookup_works_beside_a_named_drafter_unless_it_is_turned_off() {
    for (drafter, name) in [(Tiny::Draft, "model"), (Tiny::Dspark, "dspark"), (Tiny::Eagle3, "eagle3")] {
        let props = |flags: &[&str]| {
            Served::start(Tiny::Llama, &[&["--draft", &drafter.path()], flags].concat()).json("/props")
        };
        assert_eq!(props(&[])["draft"], format!("{name}+lookup"));
        assert_eq!(props(&["--no-lookup"])["draft"], name);
    }
}

/// A server with `--draft auto`, whose model lies in a folder with these files.
fn beside(model: Tiny, files: &[(&str, Tiny)], flags: &[&str]) -> Served {
    let folder = tempfile::tempdir().unwrap();
    for (name, file) in files.iter().chain([&("small-v2-Q8_0.gguf", model)]) {
        std::fs::copy(file.path(), folder.path().join(name)).unwrap();
    }
    Served::try_start(folder.path().join("small-v2-Q8_0.gguf").to_str().unwrap(), flags).unwrap()
}

#[test]
fn auto_takes_the_drafter_beside_the_model_that_suits_it_best() {
    let found = |model, files: &[(&str, Tiny)]| {
        let props = beside(model, files, &[]).json("/props");
        (props["draft"].as_str().unwrap().to_owned(), props["draft_path"].as_str().unwrap_or_default().to_owned())
    };
    let heads = [("eagle3-small-v1-F16.gguf", Tiny::Eagle3), ("dspark-small-v2-F16.gguf", Tiny::Dspark)];
    assert_eq!(found(Tiny::Llama, &heads), ("dspark+lookup".into(), heads[1].0.into()));
    assert_eq!(found(Tiny::Trunk, &[("mtp-small-v2.gguf", Tiny::Mtp)]).0, "mtp+lookup");
    let models = [("a.gguf", Tiny::Foreign), ("b.gguf", Tiny::Draft), ("c.gguf", Tiny::Projector)];
    assert_eq!(found(Tiny::Deep, &models), ("model+lookup".into(), "b.gguf".into()));
    // The heads are for a narrower model, and the draft model is too large to pay.
    assert_eq!(found(Tiny::Wide, &[&heads[..], &models].concat()), ("lookup".into(), String::new()));
}

#[test]
fn lookup_carries_a_heads_draft_on_and_the_text_is_unchanged() {
    for (model, name, head) in [
        (Tiny::Llama, "eagle3-small.gguf", Tiny::Eagle3),
        (Tiny::Llama, "dflash-small.gguf", Tiny::Dflash),
        (Tiny::Trunk, "mtp-small.gguf", Tiny::Mtp),
    ] {
        let case = Oracle::new(model).case(TOPIC, 100);
        let (chunks, _) = beside(model, &[(name, head)], &["--draft-fixed"]).chunks(&case.with(json!({})));
        assert_eq!(chunks.concat(), case.answer);
        // Each of these heads guesses three tokens.
        assert!(chunks.iter().any(|chunk| chunk.len() > 4), "{name}: {chunks:?}");
    }
}

#[test]
fn trying_a_slow_drafter_on_more_streams_than_a_pass_has_room_for_is_harmless() {
    // As slow as the model, so it never pays and is only tried now and then.
    let server =
        Served::start(Tiny::Llama, &["--draft", &Tiny::Sibling.path(), "--parallel", "70", "--context", "256"]);
    let request = json!({"messages": [{"role": "user", "content": "Go."}], "temperature": 0, "max_tokens": 200});
    std::thread::scope(|scope| {
        for _ in 0..70 {
            scope.spawn(|| assert_eq!(server.chat(&request).tokens, 200));
        }
    });
}

#[test]
fn a_head_is_refused_for_a_model_whose_layers_it_cannot_read() {
    let error = Served::try_start(&Tiny::Window.path(), &["--draft", &Tiny::Dflash.path()]).err().unwrap();
    assert!(error.contains("shows no head the hidden states"), "{error}");
}
