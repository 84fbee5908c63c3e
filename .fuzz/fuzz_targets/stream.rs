//! No bytes may make the SSE decoder or the reply reader panic, and no cut may change what they read.
#![no_main]
#![allow(dead_code, unused_imports)]

// The files are included, not linked, so that the fuzzer builds without the HTTP and TLS stacks.
#[path = "../../src/wire/calls.rs"]
mod calls;
#[path = "../../src/wire/fault.rs"]
mod fault;
#[path = "../../src/wire/filler.rs"]
mod filler;
#[path = "../../src/model/reasoning.rs"]
mod reasoning;
#[path = "../../src/model/record.rs"]
mod record;
#[path = "../../src/model/prompt.rs"]
mod prompt;
#[path = "../../src/wire/protocol/mod.rs"]
mod protocol;
#[path = "../../src/preset/pointers.rs"]
mod preset;
#[path = "../../src/wire/reply.rs"]
mod reply;
#[path = "../../src/wire/sse.rs"]
mod sse;

mod model {
    pub use crate::prompt::*;
    pub(crate) use crate::reasoning::*;
    pub use crate::record::*;
}

use model::Reply;
use preset::ReplyPointers;
use reply::ReplyReader;

fn read(bytes: &[u8], piece: usize) -> Reply {
    let mut reader = ReplyReader::new(&protocol::Chat, None);
    bytes.chunks(piece).for_each(|piece| reader.push(1, piece));
    let pointer = |text: &str| Some(text.to_owned());
    let pointers = ReplyPointers {
        decode_ms: pointer("/timings/predicted_ms"),
        drafted: pointer("/timings/draft_n"),
        ..ReplyPointers::default()
    };
    reader.finish(2, None, &pointers)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = read(bytes, usize::MAX);
    for piece in [1, 2 + bytes.len() % 61] {
        assert_eq!(read(bytes, piece), whole);
    }
});
