"""The CSV files of the command, against the library's tables."""

import csv
from pathlib import Path

import numpy as np


def read_rows(path="t.csv"):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def assert_table(rows, table):
    """To the last bit."""
    for name, column in table.items():
        np.testing.assert_array_equal(np.array([row[name] for row in rows]).astype(column.dtype), column, name)
