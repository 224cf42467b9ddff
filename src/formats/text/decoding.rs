//! Text in any encoding as UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use crate::Result;
use crate::error::err;
use crate::formats::source::{Stream, from_io};

/// Stands for bytes that mean nothing in their encoding. It is not UTF-8, so the parser reports it with its line.
const UNDECODABLE: u8 = 0xff;

/// UTF-8, not yet checked, from the encoding that a byte-order mark declares or else from the named one.
pub(crate) fn decode(mut bytes: Stream, label: Option<&str>) -> Result<Stream> {
    let named = Encoding::for_label_no_replacement(label.unwrap_or("utf-8").as_bytes()).ok_or_else(|| {
        err!(
            InvalidArgument,
            "unknown encoding {:?}; try windows-1252, utf-16le or shift_jis",
            label.unwrap_or_default()
        )
    })?;
    let mut start = Vec::new();
    bytes.by_ref().take(3).read_to_end(&mut start).map_err(from_io)?;
    let (encoding, mark_bytes) = Encoding::for_bom(&start).unwrap_or((named, 0));
    let bytes = Box::new(Cursor::new(start.split_off(mark_bytes)).chain(bytes));
    if encoding == UTF_8 {
        return Ok(bytes);
    }
    let decoder = Some(encoding.new_decoder_without_bom_handling());
    Ok(Box::new(Transcoded { bytes: BufReader::new(bytes), decoder, ready: Cursor::default() }))
}

struct Transcoded {
    bytes: BufReader<Stream>,
    /// `None` once it has seen the end.
    decoder: Option<Decoder>,
    ready: Cursor<Vec<u8>>,
}

impl Read for Transcoded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let (Some(decoder), []) = (&mut self.decoder, self.ready.fill_buf()?) {
            let (input, text) = (self.bytes.fill_buf()?, self.ready.get_mut());
            text.resize(8 << 10, 0);
            let (outcome, read, written) = decoder.decode_to_utf8_without_replacement(input, text, input.is_empty());
            text.truncate(written);
            match outcome {
                DecoderResult::Malformed(..) => text.push(UNDECODABLE),
                DecoderResult::InputEmpty if input.is_empty() => self.decoder = None,
                _ => {}
            }
            self.bytes.consume(read);
            self.ready.set_position(0);
        }
        self.ready.read(buffer)
    }
}
