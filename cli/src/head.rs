//! `resview head`.

use std::fmt::{self, Write as _};
use std::io::Write;

use resview::dataset::ScanOptions;
use resview::{Batch, Result};

use crate::arguments::HeadArguments;
use crate::json::{Text, Value};
use crate::names::names;
use crate::terminal::{counted, printable, report, write_table};

const CELL_CHARACTERS: usize = 40;

/// Rows are aligned in groups of this many, so that any number of them can be shown.
const ALIGNED_ROWS: usize = 1000;

pub(crate) fn run(arguments: &HeadArguments, out: &mut impl Write) -> Result<()> {
    let mut dataset = crate::open(&arguments.path)?;
    if !arguments.columns.is_empty() {
        dataset = dataset.select(names(&arguments.columns))?;
    }
    let fields = dataset.schema().fields();
    if fields.is_empty() {
        let arrays = counted(dataset.arrays()?.len() as u64, "named array");
        report("note", format!("the dataset has no columns; `resview info` lists its {arrays}"));
        return Ok(());
    }
    let mut pages = dataset.scan(&ScanOptions::new().rows(..arguments.rows.min(dataset.rows())))?;
    if arguments.json {
        return pages.try_for_each(|page| write_objects(&page?, out));
    }
    let mut table = vec![
        fields.iter().map(|field| printable(field.name())).collect(),
        fields.iter().map(|field| printable(field.type_name())).collect(),
    ];
    for page in pages {
        let page = page?;
        for row in 0..page.rows() {
            table.push(page.columns().map(|(_, column)| Cell::of(Value { column, row })).collect());
            if table.len() == ALIGNED_ROWS {
                write_table(out, "", &std::mem::take(&mut table))?;
            }
        }
    }
    Ok(write_table(out, "", &table)?)
}

fn write_objects(page: &Batch, out: &mut impl Write) -> Result<()> {
    for row in 0..page.rows() {
        for (position, (name, column)) in page.columns().enumerate() {
            write!(out, "{}{}:{}", if position == 0 { '{' } else { ',' }, Text(name), Value { column, row })?;
        }
        out.write_all(b"}\n")?;
    }
    Ok(())
}

/// Takes the start of a value and refuses the rest, which ends the formatting of a long one.
#[derive(Default)]
struct Cell {
    text: String,
    characters: usize,
}

impl Cell {
    fn of(value: Value<'_>) -> String {
        let mut cell = Self::default();
        if write!(cell, "{value:#}").is_err() {
            cell.text += "...";
        }
        cell.text
    }
}

impl fmt::Write for Cell {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.characters == CELL_CHARACTERS {
                return Err(fmt::Error);
            }
            self.text.push(character);
            self.characters += 1;
        }
        Ok(())
    }
}
