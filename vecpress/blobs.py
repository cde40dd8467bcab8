"""The one container for stored state: a JSON header and aligned arrays, under checksums. See docs/formats.md."""

import errno
import json
import math
import mmap
import os
import struct
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from vecpress.errors import FormatError, StorageError

FORMAT_VERSION = 1
MAGIC = b"VECPRESS"
PREFIX = struct.Struct("<8sIIQ")  # magic, format version, header length, checksum of all that follows
ALIGNMENT = 64
IS_WINDOWS = os.name == "nt"
DTYPES = {
    np.dtype(name).str for name in ("?", "u1", "i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8", "<f2", "<f4", "<f8")
}

Header = dict[str, Any]
Arrays = dict[str, NDArray[Any]]


@contextmanager
def malformed(kind: str) -> Iterator[None]:
    """Report what goes wrong while stored values are interpreted as damage to the stored `kind`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise FormatError(f"the stored {kind} is malformed: {error}") from error


def checked_array(arrays: Mapping[str, NDArray[Any]], name: str, dtype: type, *shape: int) -> NDArray[Any]:
    """A stored array, which must have this type and shape, and finite values."""
    array = arrays[name]
    if array.dtype != dtype or array.shape != shape or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise ValueError(f"{name} is not a finite {np.dtype(dtype)} array of shape {list(shape)}")
    return array


def pack(kind: str, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """One blob of this `kind`, with a `header` of JSON values and the `arrays` under their names."""
    return b"".join(_pieces(kind, header, arrays))


def unpack(kind: str, data: bytes | bytearray | memoryview) -> tuple[Header, Arrays]:
    """The header and arrays that `pack` was given."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise FormatError(f"a stored {kind} is bytes, not {type(data).__name__}")
    return _parse(kind, memoryview(bytearray(data)))


def write(
    path: str | os.PathLike[str], kind: str, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> None:
    """Replace the file at `path` in one step, once the new one is whole on disk."""
    draft = Path(f"{os.fspath(path)}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        try:
            with draft.open("wb") as file:
                file.writelines(_pieces(kind, header, arrays))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"cannot write {path}, which is unchanged: {error.strerror}") from error
    sync_folder(draft.parent)


def sync_folder(folder: Path) -> None:
    """Make the names in `folder` durable, or a power cut could undo a rename and keep what was done after it."""
    if IS_WINDOWS:  # which cannot open a folder, and journals a rename itself
        return
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems do not sync folders
            raise StorageError(f"cannot sync {folder}, so a power cut may undo its last write: {error}") from error


def read(path: str | os.PathLike[str], kind: str) -> tuple[Header, Arrays]:
    """The file's header, and its arrays mapped into memory. Changes to them never reach the file.

    Windows cannot replace or delete a file that is mapped, so there the arrays are read.
    """
    try:
        with Path(path).open("rb") as file, malformed(kind):
            if IS_WINDOWS:
                return _parse(kind, np.fromfile(file, np.uint8).data)
            return _parse(kind, memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)))
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from error
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error


def _pieces(kind: str, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> list[bytes | memoryview]:
    names = sorted(arrays)
    shapes = [[name, arrays[name].dtype.str, arrays[name].shape] for name in names]
    text = json.dumps({"kind": kind, "header": header, "arrays": shapes}, sort_keys=True).encode()
    pieces: list[bytes | memoryview] = [text]
    end = PREFIX.size + len(text)
    for name in names:
        padding = -end % ALIGNMENT
        pieces += [bytes(padding), np.ravel(arrays[name]).view(np.uint8).data]
        end += padding + arrays[name].nbytes
    checksum = xxhash.xxh3_64()
    for piece in pieces:
        checksum.update(piece)
    return [PREFIX.pack(MAGIC, FORMAT_VERSION, len(text), checksum.intdigest()), *pieces]


def _parse(kind: str, data: memoryview) -> tuple[Header, Arrays]:
    if len(data) < PREFIX.size or data[: len(MAGIC)] != MAGIC:
        raise FormatError(f"this is not a vecpress {kind}")
    _, version, length, checksum = PREFIX.unpack_from(data)
    if version != FORMAT_VERSION:
        raise FormatError(
            f"the {kind} has format version {version}, and this vecpress reads version {FORMAT_VERSION}: "
            "it is damaged or needs a newer vecpress"
        )
    if xxhash.xxh3_64_intdigest(data[PREFIX.size :]) != checksum:
        raise FormatError(f"the {kind} is damaged or truncated: its checksum does not match")
    with malformed(kind):
        end = PREFIX.size + length
        contents = json.loads(bytes(data[PREFIX.size : end]))
        if contents["kind"] != kind:
            raise FormatError(f"this is a vecpress {contents['kind']}, not a vecpress {kind}")
        arrays = {}
        for name, dtype, shape in contents["arrays"]:
            if dtype not in DTYPES or not all(type(size) is int and size >= 0 for size in shape):
                raise ValueError(f"{name} has an impossible type or shape")
            end += -end % ALIGNMENT
            arrays[name] = np.frombuffer(data, dtype, math.prod(shape), end).reshape(shape)
            end += arrays[name].nbytes
        if end != len(data):
            raise ValueError("its length is not what its header gives")
        return dict(contents["header"]), arrays
