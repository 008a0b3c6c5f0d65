"""Parquet tables, as Hugging Face's `datasets` and img2dataset write them.

A member is a row's number, and its offset is the number of the column, counted from 1.
"""

import errno
import json
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, islice
from typing import Any

from selsearch_cli.errors import MALFORMED, UsageError, missing_extra
from selsearch_cli.sources.containers.base import Choice, Container, check_size

try:
    import pyarrow
    import pyarrow.parquet
except ImportError:
    raise missing_extra("Reading Parquet", "parquet", "pyarrow") from None

_BATCH_ROWS = 16
_BUFFER_BYTES = 1 << 20  # without one, pyarrow reads a row group's whole column at once


class Parquet(Container):
    is_sequential = True  # within a row group, which can be the whole file
    _cursor: tuple[int, int] = (0, 0)  # the column, and the row that `_cells` gives next
    _cells: Iterator[Any] = iter(())

    def members(self, choice: Choice) -> Iterator[tuple[str | None, int]]:
        column, metadata, first = self._chosen(choice.column), self._table.metadata, 0
        for group in range(metadata.num_row_groups):
            rows = range(first, first := first + metadata.row_group(group).num_rows)
            stated = metadata.row_group(group).column(column - 1).statistics
            if stated and stated.has_null_count and not stated.null_count:
                filled: Iterator[bool] = (True for _ in rows)
            else:  # img2dataset leaves the rows of failed downloads empty
                filled = (cell.is_valid for cell in self._read_group(group, column))
            for row, is_filled in zip(rows, filled, strict=True):
                yield f"{row:09}" if is_filled else None, column

    def read(self, member: str, offset: int) -> bytes:
        column, metadata = offset or self._chosen(None), self._table.metadata
        row = int(member) if member.isdecimal() else metadata.num_rows
        if row >= metadata.num_rows or column > metadata.num_columns:
            raise FileNotFoundError(errno.ENOENT, "No such row in the table")
        group = bisect_right(self._group_starts, row) - 1
        (in_column, next_row), self._cursor = self._cursor, (0, 0)  # unknown, if reading fails
        first = self._group_starts[group]
        if in_column != column or not first < next_row <= row:
            self._cells, next_row = self._read_group(group, column), first
        cell = next(islice(self._cells, row - next_row, None))
        self._cursor = column, row + 1
        if not cell.is_valid:
            raise FileNotFoundError(errno.ENOENT, "No image in this row")
        check_size(cell.as_buffer().size)
        return cell.as_py()

    @cached_property
    def _table(self) -> Any:
        return pyarrow.parquet.ParquetFile(self.file, buffer_size=_BUFFER_BYTES, pre_buffer=False)

    @cached_property
    def _group_starts(self) -> list[int]:
        metadata = self._table.metadata
        lengths = (metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))
        return list(accumulate(lengths, initial=0))

    def _read_group(self, group: int, column: int) -> Iterator[Any]:
        path = self._table.schema.column(column - 1).path
        for batch in self._table.iter_batches(_BATCH_ROWS, [group], [path], use_threads=False):
            cells = batch.column(0)
            yield from cells.flatten()[0] if pyarrow.types.is_struct(cells.type) else cells

    def _chosen(self, wanted: str | None) -> int:
        """A column of bytes, or of a struct with `bytes`, which `datasets` uses for audio too."""
        schema, columns = self._table.schema, {}
        for number, leaf in enumerate(map(schema.column, range(len(schema))), 1):
            name = leaf.path.removesuffix(".bytes")
            is_bytes = leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
            if is_bytes and name in self._table.schema_arrow.names:
                columns[name] = number
        with suppress(*MALFORMED):
            features = json.loads(self._table.metadata.metadata[b"huggingface"])["info"]["features"]
            images = {name: n for name, n in columns.items() if features[name]["_type"] == "Image"}
            columns = columns if wanted or not images else images
        if wanted in columns or (wanted is None and len(columns) == 1):
            return columns[wanted or next(iter(columns))]
        if not columns:
            raise UsageError(
                f"{self.where} has no column of encoded images. Give a table that does."
            )
        problem = (
            f"has no images in a column '{wanted}'" if wanted else "has several columns of images"
        )
        raise UsageError(f"{self.where} {problem}. Choose with --column: {', '.join(columns)}.")
