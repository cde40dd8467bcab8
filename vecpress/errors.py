"""The errors that vecpress raises on purpose."""


class VecpressError(Exception):
    """Base of every error that vecpress raises on purpose."""


class InputError(VecpressError, ValueError):
    """An argument cannot be used. Nothing was changed."""


class NotFittedError(VecpressError):
    """The codec needs a sample before it can encode."""


class FormatError(VecpressError):
    """Stored bytes are damaged, of another kind, or in a newer format."""


class MismatchError(VecpressError):
    """Two things that must share a codec, dimension, metric or model do not."""


class UnsupportedError(VecpressError):
    """The store or container cannot do what was asked."""


class StorageError(VecpressError):
    """A disk or a database failed. The message says what was written."""


class MissingExtraError(VecpressError, ImportError):
    """An optional dependency is not installed."""
