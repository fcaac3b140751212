"""Store each network's outputs by crop, so that export and the benchmarks run a network once on each face."""

import hashlib
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from io import BytesIO
from pathlib import Path

import numpy as np

from facewitness.media import RgbImage
from facewitness.runtime.interface import Outputs
from facewitness.runtime.predictors import Predictor
from facewitness.utils.hashing import hash_json
from facewitness.version import __version__

LOCK_TIMEOUT_SECONDS = 60


class OutputCache:
    """Wraps `predictor.predict`. There is one SQLite file for each combination of model files and back end."""

    def __init__(self, predictor: Predictor, directory: Path) -> None:
        self._predict, self._output_names = predictor.predict, predictor.signal_outputs
        key = hash_json([predictor.hash_files(), predictor.backend, __version__])
        self._path = directory / f"outputs-{key}.sqlite"
        directory.mkdir(parents=True, exist_ok=True)
        with closing(self._connect()) as database:
            database.execute("CREATE TABLE IF NOT EXISTS outputs (crop_sha256 BLOB PRIMARY KEY, npz BLOB)")

    def predict(self, crops: Sequence[RgbImage]) -> Outputs:
        keys = [hashlib.sha256(crop.tobytes()).digest() for crop in crops]
        with closing(self._connect()) as database, database:
            query = f"SELECT * FROM outputs WHERE crop_sha256 IN ({','.join('?' * len(keys))})"
            stored = dict(database.execute(query, keys))
            if missing := {key: crop for key, crop in zip(keys, crops, strict=True) if key not in stored}:
                predicted = self._predict([*missing.values()])
                outputs = {name: values for name, values in predicted.items() if name in self._output_names}
                new_rows = {key: _encode_row(outputs, index) for index, key in enumerate(missing)}
                database.executemany("INSERT OR REPLACE INTO outputs VALUES (?, ?)", new_rows.items())
                stored |= new_rows
        rows = [dict(np.load(BytesIO(stored[key]))) for key in keys]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, timeout=LOCK_TIMEOUT_SECONDS)


def enable_output_cache(predictors: Mapping[str, Predictor], directory: Path) -> None:
    """Make each of `predictors` read and write its outputs in `directory`."""
    for predictor in predictors.values():
        predictor.predict = OutputCache(predictor, directory).predict  # type: ignore[method-assign]


def _encode_row(outputs: Outputs, index: int) -> bytes:
    buffer = BytesIO()
    np.savez(buffer, allow_pickle=False, **{name: values[index] for name, values in outputs.items()})
    return buffer.getvalue()
