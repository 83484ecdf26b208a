"""Parquet, for stock `datasets`: whole samples, and a `tabular` config without voxels."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scar_datasets.outputs.files import atomic
from scar_datasets.sample import NUMBER_KEYS, Sample, Schema

TABULAR_ROWS = 512
"""Rows in a file of the `tabular` config. Reading one subject fetches one such file."""


def file_name(index: int) -> str:
    return f"{index:05d}.parquet"


class ParquetWriter:
    """Writes one shard, with one subject in each row group."""

    def __init__(
        self, folder: Path, schema: Schema, size: int, shard_size: int, shard: int
    ) -> None:
        self._path, self._schema = folder / file_name(shard), arrow_schema(schema, voxels=True)
        self._open = ExitStack()
        scratch = self._open.enter_context(atomic(self._path))
        image = "image" + ".list.element" * 4
        writer = pq.ParquetWriter(
            scratch,
            self._schema,
            compression="zstd",
            use_dictionary=False,
            use_byte_stream_split=[image],
            write_statistics=["id"],
            write_page_checksum=True,
            write_batch_size=2**16,
        )
        self._writer = self._open.enter_context(writer)

    def add(self, sample: Sample) -> None:
        columns = [_one_row(sample[field.name], field.type) for field in self._schema]
        self._writer.write_table(pa.table(columns, schema=self._schema))

    def finish(self) -> list[Path]:
        self._open.close()
        return [self._path]


def arrow_schema(schema: Schema, *, voxels: bool) -> pa.Schema:
    """The columns of the default config, or of the `tabular` one."""
    from scar_datasets.store.features import stored_features

    return stored_features(schema, voxels=voxels).arrow_schema


def write_table(path: Path, schema: Schema, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows of the `tabular` config."""
    rows = [{**row, "dag": schema.dag} for row in rows]
    table = pa.Table.from_pylist(rows, arrow_schema(schema, voxels=False))
    with atomic(path) as scratch:
        pq.write_table(
            table, scratch, compression="zstd", use_dictionary=["dag"], write_statistics=["id"]
        )


def read_table(content: bytes) -> list[dict[str, Any]]:
    file = pq.ParquetFile(pa.BufferReader(content))
    return file.read(NUMBER_KEYS, use_threads=False).to_pylist()


def read_voxels(content: bytes, row: int, key: str, shape: tuple[int, ...]) -> np.ndarray:
    file = pq.ParquetFile(pa.BufferReader(content))
    values = file.read_row_group(row, [key], use_threads=False)[key].chunk(0)
    values = getattr(values, "storage", values)
    return values.flatten(recursive=True).to_numpy().reshape(shape)


def _one_row(value: Any, kind: pa.DataType) -> pa.Array:
    """An array becomes nested lists that are built on its flat buffer."""
    if not isinstance(value, np.ndarray):
        return pa.array([value], kind)
    values = pa.array(value.ravel())
    for side in value.shape[::-1]:
        offsets = np.arange(0, len(values) + 1, side, dtype=np.int32)
        values = pa.ListArray.from_arrays(offsets, values)
    return pa.ExtensionArray.from_storage(kind, values)
