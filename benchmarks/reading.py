"""Time and peak memory of `read` (parsing and indexing) beside `pandas.read_csv` (parsing alone).

    python benchmarks/reading.py [ROWS ...]

They take turns on a MovieLens-style CSV with its rows shuffled, each time in a fresh process, and
the best run of each is reported. The file is written twice: with numbers alone, and with text ids
and ISO dates, which `read_csv` parses only if it is given `parse_dates`.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from common import in_new_process, peak_megabytes, timed

from probrec.data import read, simulate_ratings

REPEATS = 3


def write_ratings(numbers: Path, text: Path, rows: int) -> None:
    n_users, n_items = max(rows // 143, 1), 10_700
    half_stars = np.arange(1, 11) / 2
    data = simulate_ratings(n_users, n_items, density=rows / n_users / n_items, levels=half_stars)
    rng = np.random.default_rng(0)
    data = data.take(rng.permutation(len(data)))
    columns = {
        "userId": data.user_index + 1,
        "movieId": data.item_index + 1,
        "rating": data.value,
        "timestamp": rng.integers(800_000_000, 1_700_000_000, len(data)),
    }
    pyarrow.csv.write_csv(pa.table(columns), numbers)
    for name, letter in (("userId", "u"), ("movieId", "B")):
        columns[name] = pc.binary_join_element_wise(letter, pc.cast(columns[name], "string"), "")
    columns["timestamp"] = columns["timestamp"].astype("datetime64[s]")
    pyarrow.csv.write_csv(pa.table(columns), text, pyarrow.csv.WriteOptions(quoting_style="none"))


def measure(reader, path: Path) -> tuple[float, float]:
    """Seconds, and megabytes above what the imports took."""
    before = peak_megabytes()
    return timed(lambda: reader(path))[0], peak_megabytes() - before


def race(path: Path, rows: int, peers: dict) -> dict[str, float]:
    readers = [read, *peers.values()]
    runs = [[in_new_process(measure, reader, path) for reader in readers] for _ in range(REPEATS)]
    (seconds, megabytes), *others = np.min(runs, axis=0)
    results = {
        "read, s": seconds,
        "read, s per million rows": seconds / rows * 1e6,
        "read, peak MB": megabytes,
        "read, MB per million rows": megabytes / rows * 1e6,
    }
    for name, (peer_seconds, peer_megabytes) in zip(peers, others, strict=True):
        results[f"{name}, s"] = peer_seconds
        results[f"{name}, peak MB"] = peer_megabytes
        results[f"time over {name}"] = seconds / peer_seconds
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", type=int, default=[1_000_000, 10_000_000])
    plain = {"read_csv": pd.read_csv}
    dated = plain | {"parse_dates": partial(pd.read_csv, parse_dates=["timestamp"])}
    results = {}
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            numbers, text = Path(folder) / "numbers.csv", Path(folder) / "text.csv"
            in_new_process(write_ratings, numbers, text, rows)
            for path, peers in ((numbers, plain), (text, dated)):
                results[f"{rows:,} rows", path.stem] = race(path, rows, peers)
    print(pd.DataFrame(results).round(2).to_string(na_rep=""))


if __name__ == "__main__":
    main()
