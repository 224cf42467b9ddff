//! Importing a dataset of resview's own, to store it with other codecs.

use std::path::{Path, PathBuf};

use super::ImportOptions;
use super::detect::DATASET_SIGNATURE;
use super::source::read_array;
use crate::dataset::{Cache, OpenOptions};
use crate::disk::open_regular;
use crate::error::ensure;
use crate::url::is_url;
use crate::{Dataset, Result};

/// The only source, if it is a dataset and a compression was chosen.
pub(super) fn source_of<'a>(paths: &'a [PathBuf], options: &ImportOptions) -> Option<&'a Path> {
    let [path] = paths else { return None };
    let start = || open_regular(path).and_then(|(mut file, _)| read_array::<{ DATASET_SIGNATURE.len() }>(&mut file));
    let is_dataset = || match is_url(path) || path.is_dir() {
        true => Dataset::open_with(path, &OpenOptions::new().storage(&options.storage)).is_ok(),
        false => start().is_ok_and(|start| start == DATASET_SIGNATURE),
    };
    (options.write.codecs.are_chosen() && options.format.is_none() && is_dataset()).then_some(path)
}

/// The copy, and whether it was up to date already.
pub(super) fn recompress(path: &Path, output: &Path, options: &ImportOptions) -> Result<(Dataset, bool)> {
    ensure!(
        options.leave_rows_alone(),
        InvalidArgument,
        "{} is a resview dataset, which is copied whole; only --compression and --force apply",
        path.display()
    );
    options.write.check()?;
    let progress = &options.progress;
    let open = OpenOptions::new().storage(&options.storage);
    let source = Dataset::open_with(path, &open)?.with_progress(progress);
    let key = format!("{} {}", options.cache_key("resview"), source.id());
    // The id tells whether the source has changed. A local one also says who may read the copy.
    let cache = Cache::new(output).sources((!is_url(path)).then_some(path)).key(key).force(options.force);
    let cache =
        cache.open_options(&open).write_options(&options.write.clone().storage(&options.storage)).progress(progress);
    cache.open_or_build(|writer| source.copy_into(writer)).map(|(dataset, built)| (dataset, built.is_none()))
}
