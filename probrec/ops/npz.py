"""One `.npz` file with a JSON header: written atomically, read without pickle."""

import json
import os
import shutil
import tokenize
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

_HEADER = "header.json"

# What zipfile and NumPy raise, depending on which byte is wrong.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(KeyError, TypeError, ValueError, SyntaxError, tokenize.TokenError),
)


def write(
    path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    """Replace `path` in one step, so that a crash leaves the previous file as it was."""
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {path.name}: the folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot write {path}: it is not a regular file. Give a file's name.")
    contents: dict[str, Any] = {_HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8)}
    draft = path.with_name(f".probrec-{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)  # A private file stays private.
            np.savez(file, allow_pickle=False, **contents, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], what: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays. `what` names the expected kind of file in the error."""
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = dict(json.loads(bytes(archive[_HEADER])))
                return header, {name: archive[name] for name in archive if name != _HEADER}
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not {what}, or it is truncated or damaged ({error})."
            ) from error
