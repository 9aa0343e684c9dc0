"""One `.npz` file with a JSON header: written atomically, read without pickle."""

import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

_HEADER = "header.json"


def write(path: str | os.PathLike[str], header: Any, arrays: dict[str, np.ndarray]) -> None:
    """Replace `path` in one step, so that a crash leaves the previous file as it was."""
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {path.name}: the folder {path.parent} does not exist.")
    contents: dict[str, Any] = {_HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8)}
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            np.savez(file, allow_pickle=False, **contents, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str], what: str) -> tuple[Any, dict[str, np.ndarray]]:
    """The header and the arrays. `what` names the expected kind of file in the error."""
    with open(path, "rb") as file:
        try:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            return json.loads(arrays.pop(_HEADER).tobytes()), arrays
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
            raise ValueError(
                f"{path} is not {what}, or it is truncated or damaged ({error})."
            ) from error
