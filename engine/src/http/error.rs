//! Errors in OpenAI's shape.

use axum::Json;
use axum::extract::rejection::BytesRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::routes::MAX_BODY_BYTES;
use crate::engine::Refusal;

pub struct ApiError {
    status: StatusCode,
    pub body: Value,
}

impl ApiError {
    pub fn new(status: StatusCode, kind: &str, message: impl ToString) -> Self {
        Self { status, body: json!({"error": {"code": status.as_u16(), "message": message.to_string(), "type": kind}}) }
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "server_error", message)
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let (status, kind) = match refusal {
            Refusal::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request_error"),
            Refusal::OverContext { .. } => (StatusCode::BAD_REQUEST, "exceed_context_size_error"),
            Refusal::TooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, "invalid_request_error"),
            Refusal::Busy | Refusal::Stopped => (StatusCode::SERVICE_UNAVAILABLE, "unavailable_error"),
        };
        let mut error = Self::new(status, kind, &refusal);
        if let Refusal::OverContext { tokens, context } = refusal {
            error.body["error"]["n_prompt_tokens"] = tokens.into();
            error.body["error"]["n_ctx"] = context.into();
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
        Self::new(rejection.status(), "invalid_request_error", message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let retry = (self.status == StatusCode::SERVICE_UNAVAILABLE).then_some([(header::RETRY_AFTER, "1")]);
        (self.status, retry, Json(self.body)).into_response()
    }
}
