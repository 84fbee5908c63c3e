//! Errors in OpenAI's shape.

use axum::Json;
use axum::extract::rejection::BytesRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::engine::Refusal;

pub const MAX_BODY_BYTES: usize = 32 << 20;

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
        (self.status, retry, Json(self.body)).into_response()
    }
}
