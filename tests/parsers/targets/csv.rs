//! CSV. With its dialect stated, the fields are those of a plain reading, wherever the text is cut into chunks.

use resview::DType;
use resview::formats::{Format, ImportOptions};

use super::imported::{GZIPPED, rows_of, write};

/// Everything is found from the text, so only the checks of any import apply.
const DETECTED: u8 = 1;
const TABS: u8 = 2;
const ESCAPED: u8 = 4;
const UNQUOTED: u8 = 8;
/// Each line is a number as a spreadsheet shows it, and is cast.
const AMOUNTS: u8 = 16;

pub fn seeds() -> Vec<Vec<u8>> {
    let rows = "1,\"two\r\nlines\",x\n,\"say \"\"hi\"\"\",5\" nail\r\n,,\n\"\",\"a,b\",\\\n".repeat(4);
    let stated = [
        super::with_flags(&[0, GZIPPED], &[rows.clone().into()]),
        super::with_flags(&[TABS], &[rows.replace(',', "\t").into()]),
        super::with_flags(&[ESCAPED], &["1,\"a \\\"b\\\", c\\\\\"\n2,\"\\d\"\n".repeat(8).into()]),
        super::with_flags(&[UNQUOTED | TABS], &["\"\tO\nsaid\t\"\n".repeat(12).into()]),
    ];
    let found = [
        ",a,b\n0,1.5,x\n1,,\n2,NA,\"y\"\n",
        "sep=;\nTitle\n\nname;price\nAda;1.234,5\nBo;7\n;\n;\n",
        "# made here\n# a b c\n1.5  2 ?\n3 4 5\n# end\n",
        "text\tn\n\"Hi\" she said\t1\nno\t2\n",
        "0\n1.0\n\n2.5\n",
    ];
    let found = super::with_flags(&[DETECTED, DETECTED | TABS], &found.map(Vec::from));
    let amounts = ["$1,234.50\n(7)\n7-\n-$2", "１．５\n3 €\n\u{2212}£1'000\n($ 0.25)"];
    [stated.concat(), found, super::with_flags(&[AMOUNTS], &amounts.map(Vec::from))].concat()
}

pub fn check(input: &[u8]) -> bool {
    let Some((&flags, bytes)) = input.split_first() else { return false };
    let directory = tempfile::tempdir().unwrap();
    let options = ImportOptions::new().format(Format::Csv);
    if flags & AMOUNTS != 0 {
        let options = options.delimiter('\t').quotes(false).header_rows(1).decimal('.').cast("p", DType::F64);
        let Ok(text) = str::from_utf8(bytes) else { return false };
        let cells: Vec<&str> = text.split(['\n', '\r', '\t']).collect();
        let table: String = cells.iter().map(|cell| format!("1\t{cell}\n")).collect();
        let path = write(directory.path(), "a.csv", 0, format!("n\tp\n{table}").as_bytes());
        let Some(rows) = rows_of(&path, &options) else { return false };
        let amounts = rows.column("p").unwrap().values().view::<f64>().unwrap();
        assert_eq!(amounts.len(), cells.len());
        for (cell, &amount) in cells.iter().zip(amounts.iter()) {
            assert!(plain_amount(cell).is_none_or(|plain| plain == amount), "{cell:?} became {amount}");
        }
        return true;
    }
    if flags & DETECTED != 0 {
        let name = if flags & TABS == 0 { "a.csv" } else { "a.txt" };
        return rows_of(&write(directory.path(), name, flags, bytes), &options).is_some();
    }
    let delimiter = if flags & TABS == 0 { ',' } else { '\t' };
    let escape = if flags & ESCAPED == 0 { '"' } else { '\\' };
    let has_quotes = flags & UNQUOTED == 0;
    let options = options.delimiter(delimiter).quotes(has_quotes).escape(escape);
    let options = options.header_rows(1).text(["*"]).keep_blank_rows(true).pad_rows(true).skip_rows(1).skip_footer(0);
    // A header of its own keeps the input from being taken for a title, an index or another encoding.
    let header = format!("title\na{delimiter}b{delimiter}c\n");
    let path = write(directory.path(), "a.csv", flags, &[header.as_bytes(), bytes].concat());
    let Some(rows) = rows_of(&path, &options) else { return false };
    let records = plain_reading(str::from_utf8(bytes).unwrap(), delimiter, has_quotes, escape);
    assert_eq!(rows.rows(), records.len());
    for (row, record) in records.iter().enumerate() {
        let is_blank = |fields: &[String]| fields.iter().all(|field| field.trim_ascii().is_empty());
        assert!(is_blank(record.get(3..).unwrap_or_default()));
        for (column, name) in ["a", "b", "c"].into_iter().enumerate() {
            let found = rows.column(name).unwrap().text_at(row).unwrap().unwrap_or_default();
            let expected = record.get(column).map_or("", String::as_str);
            assert!(found == expected || (is_blank(record) && found.is_empty()), "{expected:?} became {found:?}");
        }
    }
    true
}

/// The digits of a cell, negated by any sign for that. `None` for one with letters, such as an exponent.
fn plain_amount(cell: &str) -> Option<f64> {
    let narrow = |wide: char| match wide {
        '！'..='～' => char::from((wide as u32 - '！' as u32) as u8 + b'!'),
        _ => wide,
    };
    let cell: String = cell.chars().map(narrow).collect();
    let digits: String = cell.chars().filter(|character| matches!(character, '0'..='9' | '.')).collect();
    let amount: f64 = digits.parse().ok().filter(|_| !cell.contains(char::is_alphabetic))?;
    Some(if cell.contains(['-', '(', '\u{2212}']) { -amount } else { amount })
}

/// The records that are not empty lines, a character at a time.
fn plain_reading(text: &str, delimiter: char, has_quotes: bool, escape: char) -> Vec<Vec<String>> {
    let mut characters = text.chars().peekable();
    let mut records = Vec::new();
    while characters.peek().is_some() {
        let mut record = Vec::new();
        let mut is_quoted;
        loop {
            let mut field = String::new();
            is_quoted = has_quotes && characters.next_if_eq(&'"').is_some();
            while is_quoted && let character = characters.next().expect("a quote is left open") {
                let is_special = character == '"' || character == escape;
                match characters.next_if(|&next| is_special && (next == '"' || next == character)) {
                    Some(escaped) => field.push(escaped),
                    None if character == '"' => break,
                    None => field.push(character),
                }
            }
            while let Some(character) = characters.next_if(|&next| next != delimiter && next != '\r' && next != '\n') {
                assert!(!is_quoted || character == ' ');
                field.extend((!is_quoted).then_some(character));
            }
            record.push(field);
            if characters.next() != Some(delimiter) {
                break;
            }
        }
        if is_quoted || record.len() > 1 || !record[0].trim_ascii().is_empty() {
            records.push(record);
        }
    }
    records
}
