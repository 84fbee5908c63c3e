//! A push decoder for server-sent events. Bytes may be cut anywhere.

/// The most that one line, or one event's data, may hold.
pub const EVENT_LIMIT_MIB: usize = 8;
const EVENT_LIMIT: usize = EVENT_LIMIT_MIB << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, PartialEq, Eq)]
pub struct Event<'a> {
    /// It came as `event: error`, or in an `error:` field as from old llama.cpp builds.
    pub is_error: bool,
    pub data: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub struct TooLong;

/// An event as the reader of a chat stream is offered it.
pub(super) struct Offer<'a> {
    pub event: Event<'a>,
    /// No blank line has ended it yet, so it may be only the start of its data.
    pub is_open: bool,
    /// It has a type other than `message`, such as `ping`.
    pub is_named: bool,
}

#[derive(Debug, Default)]
pub struct Decoder {
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    /// Each data line of the open event, with a line feed after it.
    data: Vec<u8>,
    is_error: bool,
    is_named: bool,
    after_carriage_return: bool,
    past_first_line: bool,
}

impl Decoder {
    /// Calls `on_event` for each event that these bytes complete.
    #[cfg(test)]
    fn push(&mut self, bytes: &[u8], mut on_event: impl FnMut(Event)) -> Result<(), TooLong> {
        self.offer(bytes, |offer| {
            if !offer.is_open {
                on_event(offer.event);
            }
            false
        })
    }

    /// Offers each event that these bytes complete. Some servers leave out the blank line, so an event is also offered after its first line of
    /// data. If `take` returns true for it, it has ended there.
    pub(super) fn offer(&mut self, mut bytes: &[u8], mut take: impl FnMut(Offer) -> bool) -> Result<(), TooLong> {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_carriage_return) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            if self.partial.len() + end.unwrap_or(bytes.len()) > EVENT_LIMIT {
                return Err(TooLong);
            }
            let Some(end) = end else {
                self.partial.extend_from_slice(bytes);
                break;
            };
            if self.partial.is_empty() {
                self.line(&bytes[..end], &mut take)?;
            } else {
                let mut line = std::mem::take(&mut self.partial);
                line.extend_from_slice(&bytes[..end]);
                self.line(&line, &mut take)?;
            }
            self.after_carriage_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    fn line(&mut self, mut line: &[u8], take: &mut impl FnMut(Offer) -> bool) -> Result<(), TooLong> {
        if !std::mem::replace(&mut self.past_first_line, true) {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        if line.is_empty() {
            if let Some((_, data)) = self.data.split_last() {
                take(self.offer_of(data, false));
            }
            self.data.clear();
            (self.is_error, self.is_named) = (false, false);
            return Ok(());
        }
        let (field, value) = match memchr::memchr(b':', line) {
            Some(colon) => (&line[..colon], &line[colon + 1..]),
            None => (line, &[][..]),
        };
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"data" | b"error" if self.data.len() + value.len() > EVENT_LIMIT => return Err(TooLong),
            b"data" | b"error" => {
                self.is_error |= field == b"error";
                if !self.data.is_empty() || !take(self.offer_of(value, true)) {
                    self.data.extend_from_slice(value);
                    self.data.push(b'\n');
                }
            }
            b"event" => (self.is_error, self.is_named) = (value == b"error", !matches!(value, b"" | b"message")),
            _ => {}
        }
        Ok(())
    }

    fn offer_of<'a>(&self, data: &'a [u8], is_open: bool) -> Offer<'a> {
        Offer { event: Event { is_error: self.is_error, data }, is_open, is_named: self.is_named }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn decode<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<(bool, Vec<u8>)> {
        let (mut decoder, mut events) = (Decoder::default(), Vec::new());
        for piece in pieces {
            decoder.push(piece, |event| events.push((event.is_error, event.data.to_vec()))).unwrap();
        }
        events
    }

    #[test]
    fn fields_are_read_as_the_standard_says() {
        let stream = "\u{feff}data:  a\n: note\ndata\nDATA: no\nid: 1\ndata:b:c\n\nevent: ping\n\ndata: unfinished\n";
        assert_eq!(decode([stream.as_bytes()]), [(false, b" a\n\nb:c".to_vec())]);
    }

    #[test]
    fn both_spellings_of_an_error_are_marked() {
        let events = decode([&b"event: error\ndata: a\n\nerror: b\n\ndata: c\n\n"[..]]);
        assert_eq!(events.iter().map(|event| event.0).collect::<Vec<_>>(), [true, true, false]);
    }

    #[test]
    fn an_event_of_endless_short_lines_hits_the_limit() {
        let (mut decoder, line) = (Decoder::default(), format!("data: {}\n", "x".repeat(1 << 20)));
        assert!((0..=EVENT_LIMIT_MIB).any(|_| decoder.push(line.as_bytes(), |_| ()) == Err(TooLong)));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn events_come_back_whole_wherever_the_bytes_are_cut(
            events in prop::collection::vec((prop::collection::vec("[a: é語🙂]{0,5}", 1..3), any::<bool>()), 0..5),
            line_end in prop::sample::select(&["\n", "\r\n", "\r"][..]),
            mark in prop::sample::select(&["", "\u{feff}"][..]),
        ) {
            let mut stream = mark.to_owned();
            for (lines, with_comment) in &events {
                stream.extend(lines.iter().map(|line| format!("data: {line}{line_end}")));
                stream.extend(with_comment.then(|| format!(": ping{line_end}")));
                stream += line_end;
            }
            let expected: Vec<_> = events.iter().map(|(lines, _)| (false, lines.join("\n").into_bytes())).collect();
            let bytes = stream.as_bytes();
            prop_assert_eq!(&decode(bytes.chunks(1)), &expected);
            for cut in 0..=bytes.len() {
                prop_assert_eq!(&decode([&bytes[..cut], &[], &bytes[cut..]]), &expected);
            }
        }
    }
}
