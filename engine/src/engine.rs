//! A loaded model and its scheduler thread, without the HTTP.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::JoinHandle;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::cache::Shelf;
use crate::draft::{self, Drafter, Framing};
use crate::llama::{self, Chat, Grammar, LLAMA_CPP_COMMIT, Model, Projector, Rendered, Templates, Token, ToolChoice};
use crate::load::{Loaded, find_projector, load_model, load_templates, open_disk};
use crate::metrics::Metrics;
use crate::models::LocalModel;
use crate::prompt::Prompt;
use crate::request::{Input, Request, ScoreRequest, WrittenReply};
use crate::sampling::Sampler;
use crate::scheduler::{Command, Event, Job, Scheduler, Task, Writer};
use crate::schema::render_constrained;
use crate::score::{Judge, Scorer, Split, Vocabulary};
use crate::settings::Settings;
use crate::transcript::Transcript;

/// The bias of an ignored end token. It is finite, so that a grammar that allows nothing else can still end the reply.
const LAST_RESORT: f32 = -1e30;

/// Why a request was not started.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0:#}")]
    Invalid(#[from] anyhow::Error),
    #[error(
        "the prompt has {tokens} tokens, which leaves no room for a reply in the context of {context}; shorten it or raise --context"
    )]
    OverContext { tokens: usize, context: usize },
    #[error("the prompt and `replies[{index}]` have {tokens} tokens, over the context of {context}; raise --context")]
    ReplyOverContext { index: usize, tokens: usize, context: usize },
    #[error("the text is {bytes} bytes, over the limit of {limit}; shorten it or raise --context")]
    TooLarge { bytes: usize, limit: usize },
    #[error(
        "the model's chat template leaves `tools` out of the prompt, so the model would never see them; send none, \
         use a model that calls tools, or pass a template that has them with --chat-template"
    )]
    ToolsUnsupported,
    #[error("every stream is busy and the queue is full; try again, or raise --parallel or --queue")]
    Busy,
    #[error("the server is shutting down")]
    Stopped,
}

pub struct Engine {
    pub model: Arc<Model>,
    pub name: String,
    pub context: usize,
    pub properties: Value,
    pub metrics: Arc<Metrics>,
    templates: Templates,
    projector: Option<Arc<Projector>>,
    end_tokens: Vec<Token>,
    /// Found out by the first request that has several system messages.
    reads_later_system_messages: OnceLock<bool>,
    shows_call_ids: OnceLock<bool>,
    call_opener: OnceLock<Option<Token>>,
    /// Made by the first request to score.
    vocabulary: OnceLock<Arc<Vocabulary>>,
    /// Made by the first request with tools. `None` if the template does not show how it writes a call.
    framing: OnceLock<Option<Framing>>,
    places: Arc<Semaphore>,
    commands: mpsc::Sender<Command>,
    thread: Mutex<Option<JoinHandle<bool>>>,
    /// Closes when the scheduler's thread ends, for whatever reason.
    alive: watch::Receiver<()>,
}

/// A request that is ready to run.
pub struct Prepared {
    pub job: Job,
    pub events: UnboundedReceiver<Event>,
    /// `None` for a raw prompt.
    pub rendered: Option<Rendered>,
}

impl Engine {
    pub fn start(settings: &Settings) -> Result<Self> {
        let settings = &Settings { mmproj: find_projector(settings)?, ..settings.clone() };
        let loaded = load_model(settings)?;
        let Loaded { file, model, options, .. } = loaded.clone();
        let templates = load_templates(settings.chat_template.as_deref(), &model)?;
        let load_projector = |path: &Path| {
            let failed = || format!("cannot use {} as this model's vision projector", path.display());
            Projector::load(path, &model, options.threads).map(Arc::new).with_context(failed)
        };
        let projector = settings.mmproj.as_deref().map(load_projector).transpose()?;
        let metrics = Arc::new(Metrics::default());

        let (commands, inbox) = mpsc::channel();
        let (report, ready) = mpsc::channel();
        let (living, alive) = watch::channel(());
        let parts = (settings.clone(), loaded, projector.clone(), metrics.clone());
        // llama.cpp's grammars and graphs recurse, and expect the stack of a main thread.
        let thread = std::thread::Builder::new().name("scheduler".into()).stack_size(16 << 20).spawn(move || {
            let (_living, (settings, loaded, projector, metrics)) = (living, parts);
            let opened =
                draft::open(&loaded.model, &loaded.file, options, &loaded.drafting).and_then(|(context, drafter)| {
                    let drafter_file = loaded.drafting.file().filter(|_| drafter.has_network());
                    if let Some(file) = drafter_file {
                        note!("drafting with {} (SHA-256 {})", file.name, file.sha256);
                    }
                    let disk = open_disk(&settings, &loaded, &drafter.name(), drafter_file)?;
                    let _ = report.send(Ok(properties(&loaded, &drafter, drafter_file, projector.is_some())));
                    let shelf = Shelf::new(&context, settings.cache_memory);
                    Ok(Scheduler::new(context, drafter, projector, shelf, disk, metrics))
                });
            match opened {
                Ok(scheduler) => scheduler.run(&inbox),
                Err(error) => report.send(Err(error)).is_ok(),
            }
        })?;
        let properties = ready.recv().context("the engine stopped while loading")??;
        let stem = file.path.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Self {
            name: stem.rsplit_once("-00001-of-").map_or(&*stem, |(whole, _)| whole).into(),
            context: options.tokens_per_sequence,
            properties,
            end_tokens: (0..model.vocabulary_size() as Token).filter(|&token| model.ends_turn(token)).collect(),
            vocabulary: OnceLock::new(),
            framing: OnceLock::new(),
            reads_later_system_messages: OnceLock::new(),
            shows_call_ids: OnceLock::new(),
            call_opener: OnceLock::new(),
            places: Arc::new(Semaphore::new(settings.parallel + settings.queue)),
            thread: Mutex::new(Some(thread)),
            model,
            metrics,
            templates,
            projector,
            commands,
            alive,
        })
    }

    /// Claims a place among the requests that run or wait.
    pub fn reserve(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        self.places.clone().try_acquire_owned().map_err(|_| Refusal::Busy).inspect_err(|_| self.metrics.refused.add(1))
    }

    /// Refuses, without the wait of tokenising it, text that is far beyond the context.
    pub fn check_size(&self, bytes: usize) -> Result<(), Refusal> {
        let limit = (16 * self.context).max(2 << 20);
        if bytes > limit { Err(Refusal::TooLarge { bytes, limit }) } else { Ok(()) }
    }

    /// Agents send several system messages, where many templates have room for one.
    pub fn fit_system_messages(&self, input: &mut Input) {
        if let Input::Chat(chat, _) = input
            && chat.messages.iter().skip(1).any(|message| message["role"] == "system")
            && !self.reads_later_system_messages.get_or_init(|| self.templates.reads_later_system_messages())
        {
            chat.keep_one_system_message();
        }
    }

    /// The prompt, and for a conversation what its template knows about the reply.
    pub fn render(&self, input: &Input) -> Result<(Option<Rendered>, Prompt), Refusal> {
        let (chat, attachments) = match input {
            Input::Chat(chat, attachments) => (chat, attachments),
            Input::Raw(text) => {
                self.check_size(text.len())?;
                return Ok((None, Prompt::raw(text, &self.model)?));
            }
        };
        self.check_size(chat.messages.iter().chain(&chat.tools).map(|value| value.to_string().len()).sum())?;
        // Agents send the results of parallel calls as they finish.
        let sorted = chat.with_calls_in_order_of_results();
        let sorted = sorted.filter(|_| !self.shows_call_ids.get_or_init(|| self.templates.shows_call_ids()));
        let rendered = render_constrained(&self.templates, sorted.as_ref().unwrap_or(chat))?;
        self.check_size(rendered.spans.iter().map(|span| span.text.len()).sum())?;
        let prompt = Prompt::new(&rendered.spans, attachments, &self.model, self.projector.as_deref())?;
        Ok((Some(rendered), prompt))
    }

    /// The same for a prompt that is to be answered. Counting and scoring allow dropped tools, since they describe what
    /// any server would do with this template.
    fn render_to_answer(&self, input: &Input) -> Result<(Option<Rendered>, Prompt), Refusal> {
        let result = self.render(input);
        let rendered = match &result {
            Ok((rendered, _)) => rendered.as_ref(),
            Err(Refusal::Invalid(_)) => None,
            Err(_) => return result,
        };
        match input {
            Input::Chat(chat, _) if self.templates.drops_tools(chat, rendered) => Err(Refusal::ToolsUnsupported),
            _ => result,
        }
    }

    /// How many tokens the context has for a reply, which is at least one.
    fn room_after(&self, prompt: &Prompt) -> Result<usize, Refusal> {
        let (tokens, context) = (prompt.tokens.len(), self.context);
        if tokens < context { Ok(context - tokens) } else { Err(Refusal::OverContext { tokens, context }) }
    }

    pub fn prepare(&self, mut request: Request, place: OwnedSemaphorePermit) -> Result<Prepared, Refusal> {
        let (rendered, prompt) = self.render_to_answer(&request.input)?;
        let room = self.room_after(&prompt)?;
        if request.ignore_eos {
            request.sampling.bias.extend(self.end_tokens.iter().map(|&token| (token, LAST_RESORT)));
        }
        let (mut grammar, mut visible) = (None, Vec::new());
        if let Some(rendered) = &rendered {
            request.stops.extend(rendered.stops.iter().cloned());
            grammar = Grammar::of(rendered, &self.model)?;
            visible.extend(rendered.visible_tokens.iter().flat_map(|text| self.model.tokenize(text, true)));
        }
        if let Input::Chat(chat, _) = &request.input
            && !chat.tools.is_empty()
            && chat.tool_choice != ToolChoice::Auto
            && let Some(opener) = *self.call_opener.get_or_init(|| self.templates.call_opener(&self.model))
        {
            match &mut grammar {
                Some(grammar) if chat.tool_choice == ToolChoice::Required => grammar.awaited = Some(opener),
                // The tools stay in the prompt, so the model would write a call as text.
                _ => request.sampling.bias.push((opener, LAST_RESORT)),
            }
        }
        let task = Task::Write(Box::new(Writer {
            sampler: Sampler::new(request.sampling, grammar),
            transcript: Transcript::new(request.stops),
            visible,
            shows_all: rendered.as_ref().is_some_and(Rendered::always_constrains),
            max_tokens: request.max_tokens.unwrap_or(usize::MAX).min(room),
            top_logprobs: request.delivery.logprobs,
            unsent_logprobs: Vec::new(),
        }));
        let (sender, events) = unbounded_channel();
        let (calls, follows_the_user) = match &request.input {
            Input::Chat(chat, _) => {
                (self.likely_calls(chat), chat.messages.last().is_some_and(|it| it["role"] == "user"))
            }
            Input::Raw(_) => (Vec::new(), false),
        };
        let job = Job { prompt, task, calls, follows_the_user, use_cache: request.use_cache, events: sender, place };
        Ok(Prepared { job, events, rendered })
    }

    fn likely_calls(&self, chat: &Chat) -> Vec<Token> {
        if chat.tools.is_empty() || chat.tool_choice == ToolChoice::None || self.properties["draft"] == "none" {
            return Vec::new();
        }
        let framing = self.framing.get_or_init(|| Framing::learn(&self.templates, chat));
        framing.as_ref().map(|it| it.calls(&chat.tools, |text| self.model.tokenize(text, true))).unwrap_or_default()
    }

    /// Also returns the text that is scored of each reply.
    pub fn prepare_scoring(
        &self,
        request: ScoreRequest,
        place: OwnedSemaphorePermit,
    ) -> Result<(Prepared, Vec<String>), Refusal> {
        let (rendered, mut prompt) = self.render(&request.input)?;
        let vocabulary = self.vocabulary.get_or_init(|| Arc::new(Vocabulary::new(&self.model, &self.end_tokens)));
        if let Some(tokens) = request.prompt_ids {
            vocabulary.check(&tokens).context("`prompt_ids` is not valid")?;
            prompt = Prompt { tokens, ..Prompt::default() };
        }
        let room = self.room_after(&prompt)?;
        let mut splits = Vec::new();
        for (index, reply) in request.replies.iter().enumerate() {
            let split = match (reply, &request.input) {
                (WrittenReply::Text { chunks, stopped }, _) => {
                    self.check_size(chunks.iter().map(String::len).sum())?;
                    Split::guess(chunks, *stopped, vocabulary)
                }
                (WrittenReply::Message { message }, Input::Chat(chat, _)) => {
                    // A template that refuses one reply may still write the others.
                    let turn = self.templates.render_turn(chat, message).unwrap_or_default();
                    self.check_size(turn.len())?;
                    Split::of_turn(&turn, vocabulary)
                }
                (WrittenReply::Ids { ids, listed }, _) => Split::of_ids(ids, listed, vocabulary),
                (WrittenReply::Message { .. }, Input::Raw(_)) => Err(anyhow::anyhow!("a `message` needs `messages`")),
            };
            let split = split.with_context(|| format!("`replies[{index}]` cannot be scored"))?;
            if split.pieces.len() > room {
                let (tokens, context) = (prompt.tokens.len() + split.pieces.len(), self.context);
                return Err(Refusal::ReplyOverContext { index, tokens, context });
            }
            splits.push(split);
        }
        let texts = splits.iter().map(|split| split.text.clone()).collect();
        let ScoreRequest { ignore_eos, sampling, top, .. } = request;
        let judge = Judge { vocabulary: vocabulary.clone(), ignore_eos, sampling, top };
        let task = Task::Score(Box::new(Scorer::new(judge, splits, room)));
        let (sender, events) = unbounded_channel();
        // A cached prefix rounds as the passes that made it did, so a score would depend on earlier requests.
        let job =
            Job { prompt, task, calls: Vec::new(), follows_the_user: false, use_cache: false, events: sender, place };
        Ok((Prepared { job, events, rendered }, texts))
    }

    pub fn submit(&self, job: Job) -> Result<(), Refusal> {
        self.metrics.waiting.add(1);
        self.commands.send(Command::Run(Box::new(job))).map_err(|_| Refusal::Stopped)
    }

    /// Resolves when the scheduler has ended.
    pub async fn ended(&self) {
        let _ = self.alive.clone().changed().await;
    }

    /// Ends the open requests and writes the cache. Returns false if the scheduler or its back end had crashed.
    pub fn stop(&self) -> bool {
        let _ = self.commands.send(Command::Stop);
        let thread = self.thread.lock().ok().and_then(|mut thread| thread.take());
        thread.is_none_or(|thread| thread.join().unwrap_or(false))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop();
    }
}

fn properties(loaded: &Loaded, drafter: &Drafter, drafter_file: Option<&LocalModel>, vision: bool) -> Value {
    let Loaded { file, model, options, .. } = loaded;
    let file_name = |file: &LocalModel| file.path.file_name().map(|name| name.to_string_lossy().into_owned());
    let cost_curve: Vec<_> =
        drafter.timed_passes().iter().map(|(tokens, seconds)| json!({"tokens": tokens, "seconds": seconds})).collect();
    json!({
        "build_info": format!("{} (llama.cpp {LLAMA_CPP_COMMIT})", env!("CARGO_PKG_VERSION")),
        "backend": model.backend(),
        "device": model.device(),
        "model_path": file_name(file),
        "model_sha256": file.sha256,
        "quantization": model.quantization(),
        "total_slots": options.sequences,
        "draft": drafter.name(),
        "draft_path": drafter_file.and_then(file_name),
        "draft_sha256": drafter_file.map(|file| &file.sha256),
        "cost_curve": cost_curve,
        "threads": options.threads,
        "vector_instructions": llama::cpu_features(),
        "attention": if options.own_attention(model) { "bench" } else { "llama.cpp" },
        "products": if model.has_own_products() { "bench" } else { "llama.cpp" },
        "kv_type": format!("{:?}", options.kv_type).to_lowercase(),
        "modalities": {"vision": vision},
        "default_generation_settings": {"n_ctx": options.tokens_per_sequence},
    })
}
