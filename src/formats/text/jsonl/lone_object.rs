//! A file that is one object, and holds a table in another form than a row for each object.

use super::super::chunks::{CHUNK_BYTES, Chunk};
use super::syntax::{Parsed, parser, raw_value};
use crate::Result;
use crate::error::err;

/// Keys of more digits are no row numbers: pandas writes an index of dates as milliseconds.
const MAX_ROW_NUMBER_DIGITS: usize = 10;

/// The keys and values of the object, as they are written.
pub(super) struct LoneObject {
    text: Vec<u8>,
    first_line: u64,
    members: Vec<Member>,
}

struct Member {
    /// With its quotes and its colon.
    key: std::ops::Range<usize>,
    value: std::ops::Range<usize>,
}

impl LoneObject {
    /// `None` unless the chunk is one valid object.
    pub(super) fn parse(chunk: &Chunk) -> Option<Self> {
        chunk.check_utf8().ok()?;
        let members = members_of(&chunk.bytes).ok().filter(|members| !members.is_empty())?;
        Some(Self { text: chunk.bytes.clone(), first_line: chunk.first_line, members })
    }

    fn values(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.members.iter().map(|member| &self.text[member.value.clone()])
    }

    /// Whether it maps each column to an object of the same row numbers, as `DataFrame.to_json` writes by default.
    pub(super) fn is_by_column(&self) -> bool {
        let mut keys = self.values().map(|column| {
            let members = members_of(column).ok()?;
            members.iter().map(|member| row_number(&column[member.key.clone()])).collect::<Option<Vec<_>>>()
        });
        let first = keys.next().flatten().filter(|first| !first.is_empty());
        first.is_some() && keys.all(|other| other == first)
    }

    /// Fails if, as one row, it would be a whole table.
    pub(super) fn check_is_a_row(&self) -> Result<()> {
        let is_nested = |value: &[u8]| matches!(value, [b'{' | b'[', ..]);
        let key_of = |member: &Member| bare_key(&self.text[member.key.clone()]);
        let holds_rows = |member: &Member| {
            let items = self.text[member.value.clone()].strip_prefix(b"[").map(<[u8]>::trim_ascii_start);
            items.is_some_and(is_nested) && [&b"data"[..], b"rows", b"records"].contains(&key_of(member))
        };
        let is_series = self.members.iter().all(|member| key_of(member).iter().all(u8::is_ascii_digit));
        if self.values().all(is_nested) || is_series || self.members.iter().any(holds_rows) {
            let cause = "the file is one object, so all of it would become one row";
            let remedy = "write a row for each object, as orient=\"records\" does in pandas, or if it is one row pass --format jsonl";
            return Err(err!(Ambiguous, "{cause}; {remedy}"));
        }
        Ok(())
    }

    /// The rows of an object that [is by column](Self::is_by_column), as objects end to end.
    pub(super) fn into_rows(mut self) -> impl Iterator<Item = Chunk> + Send {
        // A row is put together from the next member of each column.
        std::iter::from_fn(move || {
            let mut bytes = Vec::new();
            while bytes.len() < CHUNK_BYTES && self.take_row(&mut bytes).is_some() {}
            (!bytes.is_empty()).then(|| Chunk { bytes, first_line: self.first_line, ..Chunk::default() })
        })
    }

    fn take_row(&mut self, row: &mut Vec<u8>) -> Option<()> {
        for (position, Member { key, value: unread }) in self.members.iter_mut().enumerate() {
            let text = &self.text[unread.clone()];
            // A row number has no colon, so the first one starts the value.
            let start = memchr::memchr(b':', text)? + 1;
            let mut json = parser(&text[start..]);
            let peek = json.peek().ok()?;
            let value = raw_value(&mut json, peek).ok()?;
            unread.start += start + json.current_index();
            row.push(if position == 0 { b'{' } else { b',' });
            row.extend_from_slice(&self.text[key.clone()]);
            row.extend_from_slice(value);
        }
        row.push(b'}');
        Some(())
    }
}

fn members_of(text: &[u8]) -> Parsed<Vec<Member>> {
    let mut json = parser(text);
    let mut members = Vec::new();
    let mut end = 0;
    let mut has_key = json.next_object_bytes()?.is_some();
    while has_key {
        let key = end + memchr::memchr(b'"', &text[end..]).unwrap_or(0)..json.current_index();
        let peek = json.peek()?;
        let len = raw_value(&mut json, peek)?.len();
        end = json.current_index();
        members.push(Member { key, value: end - len..end });
        has_key = json.next_key_bytes()?.is_some();
    }
    json.finish()?;
    Ok(members)
}

/// A key without its quotes and its colon.
fn bare_key(key: &[u8]) -> &[u8] {
    let quoted = key[..key.len() - 1].trim_ascii_end();
    &quoted[1..quoted.len() - 1]
}

fn row_number(key: &[u8]) -> Option<i64> {
    Some(bare_key(key)).filter(|key| key.len() <= MAX_ROW_NUMBER_DIGITS).and_then(super::super::number::short_integer)
}
