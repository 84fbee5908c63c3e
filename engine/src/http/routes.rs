//! The endpoints.

use std::sync::Arc;

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{self, DefaultBodyLimit, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::error::{ApiError, MAX_BODY_BYTES};
use super::reply::Reply;
use crate::engine::{Engine, Prepared, Refusal};
use crate::request::{Fields, Input, Request, ScoreRequest};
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
        .route("/v1/models", get(models))
        .route("/models", get(models))
        .route("/tokenize", post(tokenize))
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
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(engine)
}

async fn authorize(State(key): State<Option<String>>, request: extract::Request, next: Next) -> Response {
    let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let offered =
        header.and_then(|value| value.split_once(' ')).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    // Comparing hashes takes a time that says nothing about the key.
    if key.is_some_and(|key| offered.map(|(_, offered)| Sha256::digest(offered.trim())) != Some(Sha256::digest(key))) {
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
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

async fn score(State(engine): Shared, body: Upload) -> Result<Json<Value>, ApiError> {
    let (body, place) = (body?, engine.reserve()?);
    let start = move || {
        let (Prepared { job, events, .. }, texts) = engine.prepare_scoring(ScoreRequest::parse(&body)?, place)?;
        let prompt_tokens = job.prompt.tokens.len();
        engine.submit(job)?;
        Ok((prompt_tokens, texts, events))
    };
    let (prompt_tokens, texts, mut events) = off_thread(start).await?;
    match events.recv().await {
        Some(Event::Scored(replies)) => {
            let replies: Vec<_> =
                texts.iter().zip(replies).map(|(text, tokens)| json!({"text": text, "tokens": tokens})).collect();
            Ok(Json(json!({"prompt_tokens": prompt_tokens, "replies": replies})))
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
