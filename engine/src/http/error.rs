//! Errors, in the shape of the protocol that was asked.

use axum::extract::rejection::BytesRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bench_translate::Api;
use serde_json::{Value, json};

use crate::engine::Refusal;
use crate::request::in_own_words;

pub const MAX_BODY_BYTES: usize = 32 << 20;

/// It is made in Chat's shape.
#[derive(Clone)]
pub struct ApiError {
    status: StatusCode,
    pub body: Value,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        let kind = match status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::NOT_FOUND => "not_found_error",
            StatusCode::INTERNAL_SERVER_ERROR => "server_error",
            StatusCode::SERVICE_UNAVAILABLE => "unavailable_error",
            _ => "invalid_request_error",
        };
        Self { status, body: json!({"error": {"code": status.as_u16(), "message": message.to_string(), "type": kind}}) }
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn for_api(mut self, api: Api) -> Self {
        let error = &mut self.body["error"];
        let mut message = in_own_words(api, error["message"].as_str().unwrap_or_default());
        if !error["code"].is_string() {
            error["code"] = Value::Null;
        }
        // Clients shorten their conversation when they meet this code, or these opening words.
        if let Some((tokens, context)) = error["n_prompt_tokens"].as_u64().zip(error["n_ctx"].as_u64()) {
            (error["type"], error["code"]) = ("invalid_request_error".into(), "context_length_exceeded".into());
            message =
                format!("prompt is too long: {tokens} tokens > {} maximum; shorten it or raise --context", context - 1);
        }
        if api == Api::Responses {
            error["param"] = error["param"].take().as_str().or(message.split('`').nth(1)).into();
            error["message"] = message.into();
            return self;
        }
        error["message"] = message.into();
        match self.status {
            StatusCode::PAYLOAD_TOO_LARGE => error["type"] = "request_too_large".into(),
            StatusCode::INTERNAL_SERVER_ERROR => error["type"] = "api_error".into(),
            StatusCode::SERVICE_UNAVAILABLE => error["type"] = "overloaded_error".into(),
            _ => {}
        }
        Self { body: json!({"type": "error", "error": error}), ..self }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::Invalid(_)
            | Refusal::ToolsUnsupported
            | Refusal::OverContext { .. }
            | Refusal::ReplyOverContext { .. } => StatusCode::BAD_REQUEST,
            Refusal::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Refusal::Busy | Refusal::Stopped => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut error = Self::new(status, &refusal);
        if let Refusal::OverContext { tokens, context } | Refusal::ReplyOverContext { tokens, context, .. } = refusal {
            error.body["error"]["type"] = "exceed_context_size_error".into();
            error.body["error"]["n_prompt_tokens"] = tokens.into();
            error.body["error"]["n_ctx"] = context.into();
        }
        if let Refusal::ToolsUnsupported = refusal {
            error.body["error"]["code"] = "tools_unsupported".into();
            error.body["error"]["param"] = "tools".into();
        }
        error
    }
}

impl From<BytesRejection> for ApiError {
    fn from(rejection: BytesRejection) -> Self {
        let message = match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => format!("the request is over the limit of {} MiB", MAX_BODY_BYTES >> 20),
            _ => rejection.body_text(),
        };
        Self::new(rejection.status(), message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let retry = (self.status == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, "1")]);
        // The extension lets a layer put it in another protocol's shape.
        (self.status, retry, Extension(self.clone()), Json(self.body)).into_response()
    }
}
