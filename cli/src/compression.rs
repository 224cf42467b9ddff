//! The option `--compression`. Its doc comment is the help text.

use clap::Args;
use resview::dataset::{Compression, WriteOptions};

use crate::names::names;

#[derive(Args)]
pub(crate) struct CompressionArgument {
    /// zstd (for text), ans (for numbers; a GPU can decode it) or none; `A,B=CODEC` is for some columns or arrays, and
    /// may be repeated [default: none]
    #[arg(long, value_name = "CODEC", value_parser = choices)]
    compression: Vec<Choices>,
}

/// Each codec with the name that it is for, if any.
type Choices = Vec<(Option<String>, Compression)>;

/// Reads `ans`, `a,b=zstd`, and `a=ans,b=zstd` too.
fn choices(text: &str) -> Result<Choices, String> {
    let codec = |name: &str| name.parse::<Compression>().map_err(|error| error.to_string());
    if !text.contains('=') {
        return Ok(vec![(None, codec(text)?)]);
    }
    let mut choices = Vec::new();
    let mut waiting = Vec::new();
    for item in names(&[text]) {
        let Some((name, chosen)) = item.rsplit_once('=') else {
            waiting.push(item);
            continue;
        };
        let chosen = codec(chosen)?;
        choices.extend(waiting.drain(..).chain([name.to_owned()]).map(|name| (Some(name), chosen)));
    }
    if waiting.is_empty() { Ok(choices) } else { Err("name the columns and their codec, as in text=zstd".to_owned()) }
}

impl CompressionArgument {
    pub(crate) fn options(&self) -> WriteOptions {
        self.compression.iter().flatten().fold(WriteOptions::new(), |options, (name, codec)| match name {
            Some(name) => options.compression_of(name, *codec),
            None => options.compression(*codec),
        })
    }
}
