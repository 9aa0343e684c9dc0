"""Host arrays across the processes of a `jax.distributed` job. Every process must make the call."""

import contextlib
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils

_BATCH = 2**22
"""The most values in one message, which bounds the memory that it takes on the devices."""


def gather(array: np.ndarray) -> np.ndarray:
    """Every process's array, stacked. It travels as bytes, so 64-bit values stay exact."""
    raw = np.frombuffer(np.ascontiguousarray(array).tobytes(), np.uint8)
    stacked = np.array(multihost_utils.process_allgather(raw))
    return stacked.view(array.dtype).reshape(jax.process_count(), *array.shape)


def gather_bytes(raw: bytes) -> list[bytes]:
    """Every process's bytes, of any lengths. They pass through the devices in batches."""
    sizes = gather(np.array(len(raw)))
    padded = np.frombuffer(raw.ljust(sizes.max()), np.uint8)
    batches = [gather(padded[begin : begin + _BATCH]) for begin in range(0, len(padded), _BATCH)]
    return [b"".join(batch[n] for batch in batches)[:size] for n, size in enumerate(sizes)]


def agreed(value: float, is_shared: bool) -> float:
    """The first process's value, if the job `is_shared` by several.

    Machines may round differently. If each took a decision from its own floats, one could leave a
    loop while the others wait for it.
    """
    return float(gather(np.array(value, float))[0]) if is_shared else float(value)


@contextlib.contextmanager
def refusing_together(is_shared: bool) -> Iterator[None]:
    """A block whose `ValueError` on any process of a shared job is raised on all of them.

    Nothing in the block may wait for another process.
    """
    try:
        yield
    except ValueError as error:
        if is_shared:
            gather_bytes(str(error).encode())
        raise
    for number, message in enumerate(gather_bytes(b"") if is_shared else ()):
        if message:
            raise ValueError(f"In process {number}: {message.decode()}")


def exchange(destination: np.ndarray, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Send each entry to the process that `destination` names; return those that arrive.

    Entries go round in batches, so a process holds its share and one batch of the rest.
    """
    batch = max(_BATCH // jax.process_count(), 1)
    longest = int(gather(np.array(len(destination))).max())
    received: list[list[np.ndarray]] = [[] for _ in arrays]
    for begin in range(0, longest, batch):

        def shared(array: np.ndarray, filler: int, begin: int = begin) -> np.ndarray:
            piece = array[begin : begin + batch]
            padding = min(batch, longest - begin) - len(piece)
            return gather(np.pad(piece, (0, padding), constant_values=filler))

        mine = shared(destination, -1) == jax.process_index()
        for pieces, array in zip(received, arrays, strict=True):
            pieces.append(shared(array, 0)[mine])
    return [np.concatenate(pieces) for pieces in received]
