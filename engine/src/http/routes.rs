//! The endpoints.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{self, DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bench_translate::{Api, Loss};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::blocks::Blocks;
use super::error::{ApiError, MAX_BODY_BYTES};
use super::messages::Messages;
use super::reply::Reply;
use super::responses::Responses;
use crate::engine::{Engine, Prepared, Refusal};
use crate::request::{Fields, Input, Purpose, Request, ScoreRequest, Translated};
use crate::scheduler::Event;

type Shared = State<Arc<Engine>>;
type Upload = Result<Bytes, BytesRejection>;

pub fn router(engine: Arc<Engine>, api_key: Option<String>) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(chat))
        .route("/chat/completions", post(chat))
        .route("/v1/completions", post(continue_text))
        .route("/completions", post(continue_text))
        .route("/v1/chat/completions/score", post(score))
        .route("/v1/chat/completions/input_tokens", post(count_tokens))
        .route("/v1/messages", post(|State(engine), body| answer_in(Api::Messages, engine, body)))
        .route("/v1/messages/count_tokens", post(|State(engine), body| count_in(Api::Messages, engine, body)))
        .route("/v1/responses", post(|State(engine), body| answer_in(Api::Responses, engine, body)))
        .route("/responses", post(|State(engine), body| answer_in(Api::Responses, engine, body)))
        .route("/v1/responses/input_tokens", post(|State(engine), body| count_in(Api::Responses, engine, body)))
        .route("/v1/models", get(models))
        .route("/models", get(models))
        .route("/tokenize", post(tokenize))
        .route("/apply-template", post(apply_template))
        .route("/props", get(async |State(engine): Shared| Json(engine.properties.clone())))
        .route("/metrics", get(metrics))
        .route_layer(middleware::from_fn_with_state(api_key, authorize))
        .route("/health", get(async || Json(json!({"status": "ok"}))))
        .fallback(async |uri: Uri| {
            let message = format!("there is no {}; chat is at /v1/chat/completions", uri.path());
            ApiError::new(StatusCode::NOT_FOUND, message)
        })
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            let message = format!("{} does not take {method}", uri.path());
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)
        })
        .layer(middleware::from_fn(shape_errors))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(engine)
}

/// Puts an error in the shape of the protocol that the path belongs to.
async fn shape_errors(request: extract::Request, next: Next) -> Response {
    let api = match request.uri().path().trim_start_matches("/v1").split('/').nth(1) {
        Some("messages") => Some(Api::Messages),
        Some("responses") => Some(Api::Responses),
        _ => None,
    };
    let mut response = next.run(request).await;
    match (api, response.extensions_mut().remove::<ApiError>()) {
        (Some(api), Some(error)) => error.for_api(api).into_response(),
        _ => response,
    }
}

fn offers_key(headers: &HeaderMap, key: &str) -> bool {
    let read = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let bearer = read("authorization").and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, offered)| offered);
    // Comparing hashes takes a time that says nothing about the key.
    bearer.into_iter().chain(read("x-api-key")).any(|offered| Sha256::digest(offered.trim()) == Sha256::digest(key))
}

async fn authorize(State(key): State<Option<String>>, request: extract::Request, next: Next) -> Response {
    if key.is_some_and(|key| !offers_key(request.headers(), &key)) {
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`";
        return ApiError::new(StatusCode::UNAUTHORIZED, message).into_response();
    }
    next.run(request).await
}

/// Parsing, templates and tokenising run off the thread that delivers every stream's tokens.
async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, ApiError> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)??)
}

async fn chat(State(engine): Shared, body: Upload) -> Result<Response, ApiError> {
    complete(engine, body, Input::chat).await
}

async fn continue_text(State(engine): Shared, body: Upload) -> Result<Response, ApiError> {
    complete(engine, body, Input::raw).await
}

async fn complete(
    engine: Arc<Engine>,
    body: Upload,
    input: fn(&mut Fields) -> anyhow::Result<Input>,
) -> Result<Response, ApiError> {
    let (body, place) = (body?, engine.reserve()?);
    let start = move || {
        let request = Request::parse(&body, engine.model.vocabulary_size(), input)?;
        let delivery = request.delivery;
        let Prepared { job, events, rendered } = engine.prepare(request, place)?;
        engine.submit(job)?;
        Ok(Reply::new(events, rendered, delivery, &engine.name))
    };
    off_thread(start).await?.respond().await
}

fn translate(api: Api, engine: &Engine, body: &[u8], purpose: Purpose) -> Result<Translated, Refusal> {
    let mut translated = Translated::parse(api, body, purpose, engine.model.vocabulary_size())?;
    engine.fit_system_messages(&mut translated.request.input);
    Ok(translated)
}

/// The header that tells a client what was ignored. The log tells the user, once for each thing.
fn announce(ignored: &[Loss]) -> Option<[(&'static str, String); 1]> {
    const MOST_NOTES: usize = 64;
    static NOTED: Mutex<BTreeSet<Loss>> = Mutex::new(BTreeSet::new());
    let mut noted = NOTED.lock().unwrap_or_else(PoisonError::into_inner);
    for loss in ignored {
        if noted.len() < MOST_NOTES && noted.insert(loss.clone()) {
            note!("warning: not supported, so replies go without it: {loss}");
        }
    }
    let names: Vec<_> = ignored.iter().take(MOST_NOTES).map(Loss::to_string).collect();
    (!names.is_empty()).then(|| [("x-bench-ignored", names.join(", "))])
}

async fn answer_in(api: Api, engine: Arc<Engine>, body: Upload) -> Result<Response, ApiError> {
    let (body, place, model) = (body?, engine.reserve()?, engine.name.clone());
    let start = move || {
        let Translated { request, ignored, origins, echo } = translate(api, &engine, &body, Purpose::Reply)?;
        let (delivery, stops) = (request.delivery, request.stops.clone());
        let Prepared { job, events, rendered } = engine.prepare(request, place)?;
        engine.submit(job)?;
        Ok((Reply::new(events, rendered, delivery, &engine.name), announce(&ignored), stops, echo, origins))
    };
    let (reply, ignored, stops, echo, origins) = off_thread(start).await?;
    let response = match api {
        Api::Messages => Blocks::new(reply, Messages::new(&model, stops)).respond().await?,
        Api::Responses => Blocks::new(reply, Responses::new(&model, echo, origins)).respond().await?,
    };
    Ok((ignored, response).into_response())
}

async fn count_in(api: Api, engine: Arc<Engine>, body: Upload) -> Result<Response, ApiError> {
    let body = body?;
    off_thread(move || {
        let Translated { request, ignored, .. } = translate(api, &engine, &body, Purpose::Count)?;
        let tokens = engine.render(&request.input)?.1.tokens.len();
        let count = match api {
            Api::Messages => json!({"input_tokens": tokens}),
            Api::Responses => json!({"object": "response.input_tokens", "input_tokens": tokens}),
        };
        Ok((announce(&ignored), Json(count)).into_response())
    })
    .await
}

async fn score(State(engine): Shared, body: Upload) -> Result<Json<Value>, ApiError> {
    let (body, place) = (body?, engine.reserve()?);
    let start = move || {
        let request = ScoreRequest::parse(&body)?;
        let gives_ids = request.top > 0;
        let (Prepared { job, events, .. }, texts) = engine.prepare_scoring(request, place)?;
        let mut answer = json!({"prompt_tokens": job.prompt.tokens.len()});
        if gives_ids {
            answer["prompt_ids"] = json!(job.prompt.tokens);
        }
        engine.submit(job)?;
        Ok((answer, texts, events))
    };
    let (mut answer, texts, mut events) = off_thread(start).await?;
    match events.recv().await {
        Some(Event::Scored(replies)) => {
            let replies: Vec<_> =
                texts.iter().zip(replies).map(|(text, tokens)| json!({"text": text, "tokens": tokens})).collect();
            answer["replies"] = replies.into();
            Ok(Json(answer))
        }
        Some(Event::Failed(message)) => Err(ApiError::internal(message)),
        _ => Err(ApiError::internal("the engine has stopped")),
    }
}

async fn count_tokens(State(engine): Shared, body: Upload) -> Result<Json<Value>, ApiError> {
    let body = body?;
    off_thread(move || {
        let request = Request::parse(&body, engine.model.vocabulary_size(), Input::chat_or_raw)?;
        let (_, prompt) = engine.render(&request.input)?;
        Ok(Json(json!({"object": "response.input_tokens", "input_tokens": prompt.tokens.len()})))
    })
    .await
}

async fn apply_template(State(engine): Shared, body: Upload) -> Result<Json<Value>, ApiError> {
    let body = body?;
    off_thread(move || {
        let request = Request::parse(&body, engine.model.vocabulary_size(), Input::chat)?;
        let spans = engine.render(&request.input)?.0.into_iter().flat_map(|rendered| rendered.spans);
        Ok(Json(json!({"prompt": spans.map(|span| span.text).collect::<String>()})))
    })
    .await
}

async fn tokenize(State(engine): Shared, body: Upload) -> Result<Json<Value>, ApiError> {
    let body = body?;
    off_thread(move || {
        let mut fields = Fields::parse(&body)?;
        let content: String = fields.take("content")?.context("`content` is missing")?;
        engine.check_size(content.len())?;
        let opens = fields.take("add_special")?.unwrap_or(false);
        let mut tokens = Vec::from_iter(engine.model.opening_token().filter(|_| opens));
        tokens.extend(engine.model.tokenize(&content, fields.take("parse_special")?.unwrap_or(true)));
        Ok(Json(json!({"tokens": tokens})))
    })
    .await
}

async fn models(State(engine): Shared) -> Json<Value> {
    let model = json!({"id": engine.name, "object": "model", "created": 0, "owned_by": "bench", "max_model_len": engine.context});
    Json(json!({"object": "list", "data": [model]}))
}

async fn metrics(State(engine): Shared) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], engine.metrics.render())
}
