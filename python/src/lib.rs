//! The native half of the Python package. Its interface is private, and typed in `resview/_native.pyi`.

mod arrow;
mod callback;
mod column;
mod compute;
mod dataset;
mod derived;
mod device;
mod dlpack;
mod errors;
mod formats;
mod host;
mod interrupt;
mod loader;
mod lock;
mod mapping;
mod meaning;
mod options;
mod output;
mod ownership;
mod store;
mod writer;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        arrow::{ArrowBatches, column_from_arrow},
        column::Column,
        compute::{filter_array, filter_buffer, filter_column, filter_on_device, take_rows},
        dataset::Dataset,
        device::DeviceArray,
        dlpack::import_dlpack,
        formats::{ArrayFile, checkpoint_shards, export, import_files, run_command},
        host::{HostArray, parse_dtype},
        loader::{Loader, upload},
        mapping::MapSteps,
        meaning::Meaning,
        store::{commit, open_or_build, uncommitted_parts, vacuum},
        writer::Writer,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
