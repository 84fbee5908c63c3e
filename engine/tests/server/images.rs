//! Pictures, through a projector.

use std::net::TcpListener;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::client::Served;
use crate::oracle::Oracle;
use crate::tiny::{Tiny, bitmap};

const RED: [u8; 3] = [255, 0, 0];
const CYAN: [u8; 3] = [0, 255, 255];
const IMAGE_TOKENS: usize = 16;

fn request(urls: &[String]) -> Value {
    let images = urls.iter().map(|url| json!({"type": "image_url", "image_url": {"url": url}}));
    let text = |text: &str| json!({"type": "text", "text": text});
    let parts: Vec<_> =
        [text("Here is something to look at.")].into_iter().chain(images).chain([text("What is it?")]).collect();
    json!({"messages": [{"role": "user", "content": parts}], "temperature": 0, "max_tokens": 60})
}

fn data_url(bytes: &[u8]) -> String {
    format!("data:image/bmp;base64,{}", BASE64_STANDARD.encode(bytes))
}

fn showing(colours: &[[u8; 3]]) -> Value {
    request(&colours.iter().map(|&colour| data_url(&bitmap(colour))).collect::<Vec<_>>())
}

/// The oracle cannot see, so ties are not ruled out here; an F32 cache keeps the rounding far smaller instead.
fn serve(model: Tiny, projector: Tiny, flags: &[&str]) -> Served {
    Served::start(model, &[&["--mmproj", &projector.path(), "--kv-type", "f32", "--flash-attn", "off"], flags].concat())
}

#[test]
fn the_reply_depends_on_the_picture_and_not_on_the_cache_or_the_drafter() {
    let (draft, dflash) = (Tiny::Draft.path(), Tiny::Dflash.path());
    for (model, projector) in [(Tiny::Llama, Tiny::Projector), (Tiny::Hybrid, Tiny::GridProjector)] {
        let requests = [&[RED][..], &[CYAN], &[RED], &[RED, CYAN], &[]].map(showing);
        let plain = serve(model, projector, &["--draft", "none"]);
        let cold = requests.clone().map(|mut request| {
            request["cache_prompt"] = false.into();
            plain.chat(&request)
        });
        assert_ne!(cold[0].text, cold[1].text, "{model:?}");
        assert!(cold[3].prompt_tokens >= cold[0].prompt_tokens + IMAGE_TOKENS);

        for draft in ["none", "auto", &draft, &dflash] {
            let server = serve(model, projector, &["--draft", draft, "--draft-fixed", "--draft-max", "3"]);
            for (request, cold) in requests.iter().zip(&cold) {
                assert_eq!(server.chat(request).text, cold.text, "{model:?} with {draft}");
                let again = server.chat(request);
                assert_eq!(again.text, cold.text, "{model:?} with {draft}, cached");
                assert!(again.cached + IMAGE_TOKENS > again.prompt_tokens, "{model:?} with {draft}: {again:?}");
            }
        }
    }
}

#[test]
fn a_reply_is_scored_against_its_picture() {
    for (model, projector) in [(Tiny::Llama, Tiny::Projector), (Tiny::Hybrid, Tiny::GridProjector)] {
        let server = serve(model, projector, &[]);
        let replies = [RED, CYAN].map(|colour| json!({"chunks": [server.chat(&showing(&[colour])).text]}));
        let scores = server.score(&showing(&[CYAN]), json!(replies));
        let largest = |reply: usize| scores[reply].iter().map(|token| token.margin).fold(0.0, f64::max);
        assert!(largest(0) > 0.01 && largest(1) < 0.01, "{model:?}: {scores:?}");
    }
}

#[test]
fn a_broken_picture_is_refused_and_the_server_goes_on() {
    let server = serve(Tiny::Llama, Tiny::Projector, &[]);
    let mut vast = bitmap(RED);
    vast[18..26].copy_from_slice(&[60_000u32.to_le_bytes(); 2].concat());
    for url in [
        data_url(b"not a picture"),
        data_url(b""),
        data_url(&bitmap(RED)[..20]),
        data_url(&vast),
        "data:image/png;base64,@@".into(),
    ] {
        let (status, message) = server.refusal(&request(&[url]));
        assert!(status == 400 && message.contains("image"), "{status} {message}");
    }
    server.answers(&Oracle::new(Tiny::Llama).case("still there?", 20));
}

#[test]
fn no_address_is_fetched() {
    let server = serve(Tiny::Llama, Tiny::Projector, &[]);
    let bait = TcpListener::bind("127.0.0.1:0").unwrap();
    bait.set_nonblocking(true).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bitmap(RED)).unwrap();
    for url in [format!("http://{}/red.bmp", bait.local_addr().unwrap()), format!("file://{}", file.path().display())] {
        let (status, message) = server.refusal(&request(&[url]));
        assert!(status == 400 && message.contains("data:"), "{status} {message}");
    }
    assert_eq!(bait.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_picture_needs_a_projector_and_room_in_the_context() {
    let (status, message) = Served::start(Tiny::Llama, &[]).refusal(&showing(&[RED]));
    assert!(status == 400 && message.contains("--mmproj"), "{status} {message}");
    let (status, message) =
        serve(Tiny::Hybrid, Tiny::GridProjector, &["--context", "256"]).refusal(&showing(&[RED; 12]));
    assert!(status == 400 && message.contains("256"), "{status} {message}");
}
