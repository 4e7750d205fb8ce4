"""A kernel takes one struct, `Arguments`. Launchers fill it by name, and its layout is read from the source."""

import re
from array import array
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

Fields = dict[str, Any]  # a struct: numbers, `Address`es, lists of those, and further structs

_SCALARS = {"int": np.int32, "i64": np.int64, "f64": np.float64}
_DECLARATION = re.compile(r"^  (?:const )?(\w+)(?:<.*>)?(\*?) ([\w, ]+)(?:\[(\w+)\])?;", re.MULTILINE)


class Address(NamedTuple):
    """A place in a buffer that is known only by name until the schedule runs."""

    buffer: str
    offset: int = 0


@lru_cache(maxsize=512)
def layout_of(source: str, struct: str = "Arguments") -> np.dtype:
    """Return the struct as the compiler lays it out, which `source.py` has the compiler confirm."""
    ((base, body),) = re.findall(rf"struct {struct}(?: : (\w+))? {{\n(.*?)^}};", source, re.DOTALL | re.MULTILINE)
    fields: list[Any] = []
    if base:
        fields += [(name, layout_of(source, base)[name]) for name in layout_of(source, base).names or ()]
    for kind, pointer, names, length in _DECLARATION.findall(body):
        dtype = np.int64 if pointer else _SCALARS.get(kind) or layout_of(source, kind)
        shape = tuple(map(int, re.findall(rf"^#define {length} (\d+)$", source, re.MULTILINE)))
        fields += [(name, dtype, shape) for name in names.split(", ")]
    return np.dtype(fields, align=True)


def pack(source: str, arguments: Fields) -> tuple["array[int]", list[tuple[int, Address]]]:
    """Return the struct's 8-byte words, and which of them wait for an address."""
    layout, blanks = layout_of(source), []
    packed = bytearray(layout.itemsize)
    for offset, dtype, value in _scalars(layout, arguments, 0):
        if isinstance(value, Address):
            blanks.append((offset // 8, value))
        else:
            packed[offset : offset + dtype.itemsize] = dtype.type(value).tobytes()
    return array("q", bytes(packed)), blanks


def _scalars(dtype: np.dtype, value: Any, offset: int) -> Iterator[tuple[int, np.dtype, Any]]:
    if dtype.fields:
        assert value.keys() == dtype.fields.keys(), f"the kernel takes {dtype.names}, not {tuple(value)}"
        for name, (member, place, *_) in dtype.fields.items():
            yield from _scalars(member, value[name], offset + place)
    elif dtype.shape:
        for place, each in zip(range(offset, offset + dtype.itemsize, dtype.base.itemsize), value, strict=True):
            yield place, dtype.base, each
    else:
        yield offset, dtype, value
