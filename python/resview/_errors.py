"""The package's exceptions, and which one each of the crate's errors becomes."""

import re


class Error(Exception):
    """The base of the package's exceptions. The attributes give the place, and are `None` where they do not apply."""

    __module__ = "resview"

    path: str | None = None
    line: int | None = None
    column: str | None = None
    array: str | None = None
    page: int | None = None
    offset: int | None = None


class FormatError(Error, ValueError):
    """A file is cut short, breaks the rules of its format, or can be read in more than one way."""

    __module__ = "resview"


class ChecksumError(FormatError):
    """Stored bytes differ from their checksum."""

    __module__ = "resview"


class SchemaError(Error, ValueError):
    """Rows do not have the columns or types of the dataset."""

    __module__ = "resview"


class ChangedError(Error, ValueError):
    """A file was replaced or removed, or saved state belongs to other data."""

    __module__ = "resview"


class LimitError(Error, ValueError):
    """A documented limit or the memory budget would be passed."""

    __module__ = "resview"


class UnsupportedError(Error):
    """A format version, a column type or a capability is not available."""

    __module__ = "resview"


class DeviceError(Error, RuntimeError):
    """There is no CUDA driver or no such device, or a CUDA call failed."""

    __module__ = "resview"


def replaced_since_pickled(path: str) -> ChangedError:
    error = ChangedError(f"{path}: it was replaced or extended after it was pickled; open it again")
    error.path = path
    return error


_BY_KIND: dict[str, type[Exception]] = {
    "Io": OSError,
    "Cancelled": InterruptedError,
    "InvalidArgument": ValueError,
    "Misaligned": ValueError,
    "NotUnique": ValueError,
    "ValueOutOfRange": ValueError,
    "OutOfBounds": IndexError,
    "TypeMismatch": TypeError,
    "UnknownName": KeyError,
    "OutOfMemory": MemoryError,
    "Checksum": ChecksumError,
    "Truncated": FormatError,
    "Malformed": FormatError,
    "Ambiguous": FormatError,
    "SchemaMismatch": SchemaError,
    "Changed": ChangedError,
    "Limit": LimitError,
    "Unsupported": UnsupportedError,
    "NoDevice": DeviceError,
    "Device": DeviceError,
}


def from_native(
    kind: str,
    message: str,
    errno: int | None,
    names: tuple[str | None, int | None, str | None, str | None],
    position: tuple[int | None, int | None],
) -> Exception:
    if kind == "Io" and errno is not None:
        # OSError prints the number and the path itself.
        cause = re.sub(r" \(os error \d+\)", "", message.removeprefix(f"{names[0]}: "))
        return OSError(errno, cause, names[0])
    error = _BY_KIND.get(kind, Error)(message)
    if isinstance(error, Error):
        error.path, error.line, error.column, error.array = names
        error.page, error.offset = position
    return error
