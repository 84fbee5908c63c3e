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

#[derive(Debug, Default)]
pub struct Decoder {
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    /// Each data line of the open event, with a line feed after it.
    data: Vec<u8>,
    is_error: bool,
    after_carriage_return: bool,
    past_first_line: bool,
}

impl Decoder {
    /// Calls `on_event` for each event that these bytes complete.
    pub fn push(&mut self, mut bytes: &[u8], mut on_event: impl FnMut(Event)) -> Result<(), TooLong> {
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
                self.line(&bytes[..end], &mut on_event)?;
            } else {
                let mut line = std::mem::take(&mut self.partial);
                line.extend_from_slice(&bytes[..end]);
                self.line(&line, &mut on_event)?;
            }
            self.after_carriage_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    fn line(&mut self, mut line: &[u8], on_event: &mut impl FnMut(Event)) -> Result<(), TooLong> {
        if !std::mem::replace(&mut self.past_first_line, true) {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        if line.is_empty() {
            if let Some((_, data)) = self.data.split_last() {
                on_event(Event { is_error: self.is_error, data });
            }
            self.data.clear();
            self.is_error = false;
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
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => self.is_error = value == b"error",
            _ => {}
        }
        Ok(())
    }
}
