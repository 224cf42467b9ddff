//! JSON in each of its layouts. The rows are those that `serde_json` reads, wherever the text is cut into chunks.

use resview::formats::{Format, ImportOptions};
use serde_json::Value;

use super::imported::{GZIPPED, rows_of, write};

/// The key `t` is kept as text, whatever its kinds.
const AS_TEXT: u8 = 1;

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        r#"[{"t": "a]},{\"", "n": 1}, {"t": "\\", "l": [{"x": [1.5]}]},{"t":"\ud83d\ude00"}]"#,
        "[\n {\n  \"t\": \"a\"\n },\r\n {\n  \"t\": null\n }\n]\n",
        "{\n  \"t\": \"}\",\n  \"u\": {\"v\": true}\n}\n{\n  \"t\": \"b\"\n}\n",
        "{\"t\": \"cut \\ud83d\", \"n\": NaN}\n{\"t\": NaN, \"n\": 2}\n",
        r#"{"t":{"0":"x:","1":"y"},"n":{"0":1,"1":null}}"#,
    ];
    let mixed = b"{\"t\": \"a\"}\n{\"t\": [{\"b\": 1}]}\n{\"t\": 3}\n".to_vec();
    [super::with_flags(&[0, AS_TEXT, GZIPPED], &texts.map(Vec::from)), super::with_flags(&[AS_TEXT], &[mixed])].concat()
}

pub fn check(input: &[u8]) -> bool {
    let Some((&flags, bytes)) = input.split_first() else { return false };
    let directory = tempfile::tempdir().unwrap();
    let options = ImportOptions::new().format(Format::JsonLines).text((flags & AS_TEXT != 0).then_some("t"));
    let Some(rows) = rows_of(&write(directory.path(), "a.json", flags, bytes), &options) else { return false };
    // It refuses NaN, half an emoji and a byte-order mark.
    let Ok(values) = serde_json::Deserializer::from_slice(bytes).into_iter().collect::<Result<Vec<Value>, _>>() else {
        return true;
    };
    let texts: Vec<&Value> = match &values[..] {
        [Value::Array(objects)] => objects.iter().map(|object| &object["t"]).collect(),
        // It sorts the keys of a table by column, so its rows are not compared.
        [Value::Object(columns)] if columns.values().all(Value::is_object) => return true,
        objects => objects.iter().map(|object| &object["t"]).collect(),
    };
    assert_eq!(rows.rows(), texts.len());
    for (row, text) in texts.into_iter().enumerate() {
        if let Value::String(text) = text {
            assert_eq!(rows.column("t").unwrap().text_at(row).unwrap(), Some(text.as_str()));
        }
    }
    true
}
