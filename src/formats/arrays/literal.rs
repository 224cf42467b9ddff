//! The Python literals in a `.npy` header. Nothing is evaluated, and the time is linear however they nest, which the
//! backtracking parser behind the `npyz` crate does not promise.

use crate::formats::limits::MAX_NESTING;

#[derive(Debug, PartialEq)]
pub(super) enum Literal {
    Text(String),
    Size(usize),
    Truth(bool),
    /// A tuple or a list.
    Sequence(Vec<Literal>),
    /// A dictionary, as keys and values in turn.
    Dictionary(Vec<Literal>),
}

pub(super) fn parse(mut text: &str) -> Option<Literal> {
    value(&mut text, 0).filter(|_| text.trim().is_empty())
}

fn value(text: &mut &str, depth: usize) -> Option<Literal> {
    *text = text.trim_start();
    // Python 2 wrote `u'name'` and `3L`.
    *text = text.strip_prefix('u').unwrap_or(text);
    let first = text.chars().next().filter(|_| depth <= MAX_NESTING)?;
    if first.is_ascii_alphanumeric() {
        let word;
        (word, *text) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len()));
        return match word {
            "True" | "False" => Some(Literal::Truth(word == "True")),
            _ => word.trim_end_matches('L').parse().ok().map(Literal::Size),
        };
    }
    *text = &text[first.len_utf8()..];
    match first {
        '\'' | '"' => string(text, first).map(Literal::Text),
        '(' => items(text, ')', depth).map(Literal::Sequence),
        '[' => items(text, ']', depth).map(Literal::Sequence),
        '{' => items(text, '}', depth).map(Literal::Dictionary),
        _ => None,
    }
}

fn items(text: &mut &str, close: char, depth: usize) -> Option<Vec<Literal>> {
    let mut items = Vec::new();
    loop {
        if let Some(rest) = text.trim_start().strip_prefix(close) {
            *text = rest;
            return Some(items);
        }
        items.push(value(text, depth + 1)?);
        let separator = if close == '}' && items.len() % 2 == 1 { ':' } else { ',' };
        *text = text.trim_start();
        *text = text.strip_prefix(separator).or(text.starts_with(close).then_some(text))?;
    }
}

fn string(text: &mut &str, quote: char) -> Option<String> {
    let (mut characters, mut string) = (text.chars(), String::new());
    loop {
        string.push(match characters.next()? {
            '\\' => match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                kind @ ('x' | 'u' | 'U') => {
                    let digits: String = characters.by_ref().take(2 << "xuU".find(kind)?).collect();
                    char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?
                }
                escaped => escaped,
            },
            end if end == quote => break,
            character => character,
        });
    }
    *text = characters.as_str();
    Some(string)
}
