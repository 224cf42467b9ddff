//! The checksummed dataset file, and directories of them.
