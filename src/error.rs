//! The crate's one error type: a kind to match on, a place, and a cause in words.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use crate::url::without_secrets;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused a call; see [`Error::io_error`].
    Io,
    /// An argument or a combination of options makes no sense.
    InvalidArgument,
    /// An index or a range lies outside its data, or an output buffer is too small.
    OutOfBounds,
    /// Memory is not aligned for the element type.
    Misaligned,
    /// The data has another element type than the one asked for.
    TypeMismatch,
    /// A batch or a file does not have the columns that the dataset has.
    SchemaMismatch,
    /// No column or array has that name.
    UnknownName,
    /// A value does not fit the type that it is converted to.
    ValueOutOfRange,
    /// The memory is shared or read-only, so it cannot be written.
    NotUnique,
    /// Stored bytes differ from their checksum.
    Checksum,
    /// A file or a buffer ends before its contents do.
    Truncated,
    /// The input breaks the rules of its format.
    Malformed,
    /// The input can be read in more than one way; the message names the option that settles it.
    Ambiguous,
    /// A format version, feature or device capability that is not available.
    Unsupported,
    /// A documented limit or the memory budget would be passed.
    Limit,
    /// A file was replaced or removed, or saved state belongs to other data.
    Changed,
    /// Host or device memory ran out.
    OutOfMemory,
    /// There is no CUDA driver, or no such device.
    NoDevice,
    /// A CUDA call failed, or memory of different devices was mixed.
    Device,
    /// [`Progress::cancel`](crate::Progress::cancel) stopped the work.
    Cancelled,
}

/// An error that names the file, the place in it and the cause.
///
/// It prints like this:
///
/// ```text
/// train.resv: column "x", page 12, byte 50331648: checksum mismatch; rebuild or copy the file again
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    cause: String,
    io: Option<Arc<io::Error>>,
    path: Option<PathBuf>,
    line: Option<u64>,
    column: Option<String>,
    array: Option<String>,
    page: Option<u64>,
    offset: Option<u64>,
}

impl Error {
    /// An error of the given kind, for [`Resource`](crate::Resource) implementations and callbacks to return.
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            cause: cause.into(),
            io: None,
            path: None,
            line: None,
            column: None,
            array: None,
            page: None,
            offset: None,
        }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The operating system's error, if one lies behind this.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.io.as_deref()
    }

    /// The file concerned.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The line of a text file, counted from 1.
    pub fn line(&self) -> Option<u64> {
        self.0.line
    }

    /// The column concerned.
    pub fn column(&self) -> Option<&str> {
        self.0.column.as_deref()
    }

    /// The named array concerned.
    pub fn array(&self) -> Option<&str> {
        self.0.array.as_deref()
    }

    /// The page of the file, counted from 0.
    pub fn page(&self) -> Option<u64> {
        self.0.page
    }

    /// The byte offset in the file or buffer.
    pub fn offset(&self) -> Option<u64> {
        self.0.offset
    }

    /// Adds what to do about it.
    pub(crate) fn with_advice(mut self, advice: &str) -> Self {
        self.0.cause = format!("{}; {advice}", self.0.cause);
        self
    }

    /// Forgets the file, for a caller that knows one that is more to blame.
    #[cfg(feature = "formats")]
    pub(crate) fn without_file(mut self) -> Self {
        self.0.path = None;
        self
    }

    // Each of these keeps a place that is already set: the innermost caller knows best.

    pub(crate) fn in_file(mut self, path: impl AsRef<Path>) -> Self {
        self.0.path.get_or_insert_with(|| without_secrets(path.as_ref()));
        self
    }

    pub(crate) fn at_line(mut self, line: u64) -> Self {
        self.0.line.get_or_insert(line);
        self
    }

    pub(crate) fn in_column(mut self, name: &str) -> Self {
        self.0.column.get_or_insert_with(|| name.to_owned());
        self
    }

    pub(crate) fn in_array(mut self, name: &str) -> Self {
        self.0.array.get_or_insert_with(|| name.to_owned());
        self
    }

    pub(crate) fn in_page(mut self, page: u64) -> Self {
        self.0.page.get_or_insert(page);
        self
    }

    pub(crate) fn at_byte(mut self, offset: u64) -> Self {
        self.0.offset.get_or_insert(offset);
        self
    }
}

impl From<io::Error> for Error {
    #[cold]
    fn from(error: io::Error) -> Self {
        let error = match error.downcast::<Self>() {
            Ok(own) => return own,
            Err(error) => error,
        };
        let mut wrapped = match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::new(ErrorKind::Truncated, "the file ends too early"),
            io::ErrorKind::OutOfMemory => Self::new(ErrorKind::OutOfMemory, error.to_string()),
            _ => Self::new(ErrorKind::Io, error.to_string()),
        };
        wrapped.0.io = Some(Arc::new(error));
        wrapped
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = &*self.0;
        if let Some(path) = &details.path {
            write!(f, "{}: ", path.display())?;
        }
        let place = [
            details.line.map(|line| format!("line {line}")),
            details.column.as_ref().map(|name| format!("column {name:?}")),
            details.array.as_ref().map(|name| format!("array {name:?}")),
            details.page.map(|page| format!("page {page}")),
            details.offset.map(|offset| format!("byte {offset}")),
        ];
        let place: Vec<String> = place.into_iter().flatten().collect();
        if !place.is_empty() {
            write!(f, "{}: ", place.join(", "))?;
        }
        f.write_str(&details.cause)
    }
}

// `main` and `unwrap` print this form, so it carries the sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} [{:?}]", self.0.kind)
    }
}

impl std::error::Error for Error {}

/// `err!(Kind, "format", args)` makes an [`Error`].
macro_rules! err {
    ($kind:ident, $($cause:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($cause)+))
    };
}

/// `ensure!(condition, Kind, "format", args)` returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($cause:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::err!($kind, $($cause)+));
        }
    };
}

pub(crate) use {ensure, err};

/// Adds the file's name to the error of a result.
pub(crate) trait InFile<T> {
    fn in_file(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<Error>> InFile<T> for Result<T, E> {
    fn in_file(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| error.into().in_file(path))
    }
}
