//! The images of a row: in which columns they stand, and whether as paths or as bytes.

use serde_json::Value;

use super::row::{Row, Syntax, words};
use super::{json, unsent};
use crate::workload::folder::DATA_URL;

const IMAGE_WORDS: [&str; 6] = ["image", "img", "picture", "photo", "figure", "screenshot"];
const OTHER_MEDIA_WORDS: [&str; 3] = ["audio", "video", "speech"];
/// What else the name of such a column may say, as in `decoded_image` and `img_path`.
const NEUTRAL_WORDS: [&str; 13] =
    ["question", "input", "decoded", "path", "file", "filename", "name", "url", "id", "data", "byte", "base", "b"];
const IMAGE_ENDINGS: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];
const OTHER_ENDINGS: [&str; 11] = ["bmp", "tif", "tiff", "svg", "wav", "mp3", "flac", "ogg", "mp4", "webm", "avi"];

/// Takes the images out of a row. Each is a path or a `data:` URL.
pub(super) fn take_images(row: &mut Row, is_prompt: impl Fn(&str) -> bool) -> Vec<String> {
    let (mut images, syntax) = (Vec::new(), row.syntax);
    row.fields.retain(|(key, value)| {
        if is_prompt(key) {
            return true;
        }
        let Some(found) = in_column(key, value, syntax) else { return true };
        images.extend(found);
        false
    });
    // Beside the bytes of an image, a path only tells what its file was once called.
    if images.iter().any(|image| image.starts_with("data:")) {
        images.retain(|image| image.starts_with("data:"));
    }
    images
}

fn in_column(key: &str, value: &Value, syntax: Syntax) -> Option<Vec<String>> {
    let is_named = key == "file_name" || names_any(key, &IMAGE_WORDS);
    let found = match value {
        Value::String(cell) if is_named && syntax == Syntax::Csv && embedded(cell).is_none() => sources(
            &json::parse(cell)
                .unwrap_or_else(|_| cell.trim().splitn(json::MAX_ROW_VALUES, [';', '\n']).map(str::trim).collect()),
        )?,
        _ if is_named => sources(value)?,
        _ => vec![embedded(value.as_str().or(value["bytes"].as_str())?)?],
    };
    let is_image = |source: &String| source.starts_with("data:") || has_ending(source, &IMAGE_ENDINGS);
    let are_images = key == "images" || !found.is_empty() && found.iter().all(is_image) && !unsent::is_reference(key);
    are_images.then_some(found)
}

/// The paths and `data:` URLs in a value. An address on the web is neither: fetching it would be timed with the reply.
pub(super) fn sources(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Null => Some(Vec::new()),
        Value::String(text) if text.trim().is_empty() => Some(Vec::new()),
        Value::String(text) if text.contains("://") => None,
        Value::String(text) => Some(vec![embedded(text).unwrap_or_else(|| text.clone())]),
        Value::Array(items) => Some(items.iter().map(sources).collect::<Option<Vec<_>>>()?.concat()),
        Value::Object(_) => {
            sources(["bytes", "data", "path", "url"].iter().map(|key| &value[key]).find(|inner| inner.is_string())?)
        }
        _ => None,
    }
}

/// A `data:` URL, if the text is an image in base64, bare or in such a URL.
fn embedded(text: &str) -> Option<String> {
    image_in_base64(text).map(|base64| format!("{DATA_URL}{base64}"))
}

fn image_in_base64(text: &str) -> Option<&str> {
    let base64 = if text.starts_with("data:") { text.split_once(";base64,")?.1 } else { text };
    // The first bytes of PNG, JPEG, GIF and WebP.
    let is_image = ["iVBORw0KGg", "/9j/", "R0lGOD"].iter().any(|start| base64.starts_with(start))
        || base64.starts_with("UklGR") && base64.get(12..16) == Some("RUJQ");
    is_image.then_some(base64)
}

/// Whether a text stands for an image, a sound or a film.
pub(super) fn is_embedded_or_file(text: &str) -> bool {
    let is_file = || has_ending(text, &IMAGE_ENDINGS) || has_ending(text, &OTHER_ENDINGS);
    is_embedded(text) || !text.contains(' ') && is_file()
}

pub(super) fn is_embedded(text: &str) -> bool {
    text.starts_with(DATA_URL) || image_in_base64(text).is_some()
}

pub(super) fn names_an_image(key: &str) -> bool {
    names_any(key, &IMAGE_WORDS)
}

pub(super) fn names_other_media(key: &str) -> bool {
    names_any(key, &OTHER_MEDIA_WORDS)
}

fn names_any(key: &str, media: &[&str]) -> bool {
    let mut words = words(key);
    words.retain(|word| !NEUTRAL_WORDS.contains(&word.as_str()));
    matches!(&words[..], [word] if media.contains(&word.as_str()))
}

fn has_ending(path: &str, endings: &[&str]) -> bool {
    let (name, ending) = path.trim().rsplit_once('.').unwrap_or_default();
    !name.is_empty() && endings.iter().any(|known| known.eq_ignore_ascii_case(ending))
}
