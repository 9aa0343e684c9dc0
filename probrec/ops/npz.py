"""One `.npz` file with a JSON header: written atomically, read without pickle."""

import contextlib
import json
import math
import os
import shutil
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from probrec.ops import memory

_HEADER = "header.json"

_SHUFFLED_TYPES, _SHUFFLED_BYTES = ("<f4", "<f8", "<i4", "<i8"), 2**18
"""In a compressed file, an array of one of these types and over this size is stored as all its
values' first bytes, then their second, and so on. That compresses sooner, and a quarter smaller."""

_SHUFFLED = {f"shuffled_{np.dtype(kind).name}": kind for kind in _SHUFFLED_TYPES}
"""The types, by the folder of the archive that holds such an array."""

# docs/saving.md states these limits.
_MOST_HEADER_BYTES = 2**26
_MOST_DEPTH = 100
_MOST_EXPANSION, _FREE_BYTES = 20, 2**24
_HEADER_LIMITS = f"its header is over {_MOST_HEADER_BYTES >> 20} MiB or {_MOST_DEPTH} levels deep"

# What zipfile and NumPy raise, depending on which byte is wrong.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(KeyError, TypeError, ValueError, OverflowError, SyntaxError, tokenize.TokenError),
)


def write(
    path: str | os.PathLike[str],
    header: dict[str, Any],
    arrays: dict[str, np.ndarray],
    compress: bool = False,
) -> None:
    """Replace `path` in one step, so that a crash leaves the previous file as it was."""
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {path.name}: the folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot write {path}: it is not a regular file. Give a file's name.")
    text = json.dumps(header).encode()
    if len(text) > _MOST_HEADER_BYTES or _is_too_deep(header):
        raise ValueError(
            f"Cannot write {path.name}: {_HEADER_LIMITS}. Keep large values in arrays."
        )
    contents: dict[str, Any] = {_HEADER: np.frombuffer(text, np.uint8)}
    draft = path.with_name(f".probrec-{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)  # A private file stays private.
            if not (compress and _write_compressed(file, contents | arrays)):
                np.savez(file, allow_pickle=False, **contents, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write_compressed(file: BinaryIO, arrays: dict[str, np.ndarray]) -> bool:
    """As `numpy.savez_compressed`, but quicker. If `read` would refuse it, it is taken back."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=5) as archive:
        for name, array in arrays.items():
            folder, stored = _shuffled(array)
            with archive.open(f"{folder}{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, stored, allow_pickle=False)
    if sum(member.file_size for member in archive.infolist()) <= _MOST_EXPANSION * file.tell():
        return True
    file.seek(0)
    file.truncate()
    return False


def _shuffled(array: np.ndarray) -> tuple[str, np.ndarray]:
    """The folder and the array to store. A shuffled one has the shape (bytes, *shape)."""
    if array.dtype.str not in _SHUFFLED_TYPES or array.nbytes <= _SHUFFLED_BYTES:
        return "", array
    by_byte = np.moveaxis(array[..., None].view(np.uint8), -1, 0)
    return f"shuffled_{array.dtype.name}/", np.ascontiguousarray(by_byte)


def read(path: str | os.PathLike[str], what: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays. `what` names the expected kind of file in the error.

    Every size that the file declares is checked before anything of that size is allocated.
    """

    @contextlib.contextmanager
    def reporting_damage() -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not {what}, or it is truncated or damaged ({error!s:.200})."
            ) from error

    with Path(path).expanduser().open("rb") as file:
        with reporting_damage():
            archive = zipfile.ZipFile(file)
        members = {_name(member): member for member in archive.infolist()}
        size = sum(member.file_size for member in members.values())
        if size > max(_MOST_EXPANSION * os.fstat(file.fileno()).st_size, _FREE_BYTES):
            raise ValueError(
                f"{path} would expand to {size / 1e6:,.0f} MB, over {_MOST_EXPANSION} times its "
                "size. If you compressed it yourself, store it again with numpy.savez."
            )
        memory.require(size, f"Loading {path}", "Load it on a larger machine.", on_device=False)
        with reporting_damage():
            text = _read_array(archive, members.pop(_HEADER)).tobytes()
            if len(text) > _MOST_HEADER_BYTES or _is_too_deep(header := json.loads(text)):
                raise ValueError(_HEADER_LIMITS)
            return {**header}, {name: _read_array(archive, m) for name, m in members.items()}


def _name(member: zipfile.ZipInfo) -> str:
    folder, _, rest = member.filename.partition("/")
    return (rest if folder in _SHUFFLED else member.filename).removesuffix(".npy")


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("NumPy does not compress this way")  # and zipfile would not bound it
    with archive.open(member) as stream:
        first = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
            stream
        )
        if math.prod(shape) * max(dtype.itemsize, 1) != member.file_size - stream.tell():
            raise ValueError(f"{member.filename} does not hold its declared shape {shape}")
        stream.seek(0)
        array = npy.read_array(stream, allow_pickle=False)
    if kind := _SHUFFLED.get(member.filename.partition("/")[0]):
        return np.ascontiguousarray(np.moveaxis(array, 0, -1)).view(kind).squeeze(-1)
    return array


def _is_too_deep(header: object) -> bool:
    level = [header]
    for _ in range(_MOST_DEPTH):
        level = [
            member
            for container in level
            if isinstance(container, dict | list | tuple)
            for member in (container.values() if isinstance(container, dict) else container)
        ]
    return bool(level)
