//! The parts of a message's content as other tools write them, put into OpenAI's shape.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::media;

/// Rewrites the parts that hold text, and takes out the images that a server would not find. Returns those images.
pub(super) fn take_images(messages: &mut [Value], row_has_images: bool) -> Result<Vec<String>> {
    let mut images = Vec::new();
    for message in messages.iter_mut().filter_map(Value::as_object_mut) {
        // Ollama keeps them beside the content.
        if let Some(listed) = message.shift_remove("images") {
            images.extend(sources(&listed)?);
        }
        let Some(Value::Array(parts)) = message.get_mut("content") else { continue };
        for part in std::mem::take(parts) {
            let is_image = match part["type"].as_str() {
                Some(kind) => matches!(kind, "image" | "input_image"),
                None => part.get("image").is_some(),
            };
            if !is_image {
                parts.push(with_plain_text(part));
                continue;
            }
            let keys = ["image", "value", "path", "url", "image_url", "source"];
            match keys.iter().map(|key| &part[key]).find(|source| !source.is_null()) {
                Some(source) => images.extend(sources(source)?),
                None => ensure!(row_has_images, "a message marks the place of an image, and the row has none"),
            }
        }
    }
    Ok(images)
}

fn sources(value: &Value) -> Result<Vec<String>> {
    media::sources(value).context("an image in a message is neither a path nor bytes; bench fetches no address")
}

fn with_plain_text(part: Value) -> Value {
    let may_be_text = matches!(part["type"].as_str(), None | Some("text" | "input_text" | "output_text"));
    let is_plain = part["type"] == "text" && part["text"].as_str().is_some_and(|text| !text.is_empty());
    let texts = [&part, &part["text"], &part["value"], &part["content"], &part["text"]["value"]];
    match texts.iter().find(|text| text.as_str().is_some_and(|text| !text.is_empty())) {
        Some(text) if may_be_text && !is_plain => json!({"type": "text", "text": text}),
        _ => part,
    }
}
