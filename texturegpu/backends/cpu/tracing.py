"""Loops, variables and arrays in a kernel that is being traced.

A kernel's Python runs once, to write the machine code. So Python's own `for` and `if` unroll and specialise it, where
`loop` and `when` are what it does when it runs.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from numba import config, types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype

from .vectors import INDEX, Value, cast, current, llvm_type


class Variable(Value):
    """A value that `loop` and `when` can change."""

    def __init__(self, first: Value) -> None:
        super().__init__(first.llvm, first.dtype)
        self._slot = cgutils.alloca_once_value(current.builder, first.llvm)

    @property
    def llvm(self) -> Any:
        return current.builder.load(self._slot)

    def set(self, value: Any) -> Self:
        current.builder.store(cast(value, self.dtype, self.lanes).llvm, self._slot)
        return self

    def __iadd__(self, other: Any) -> Self:  # type: ignore[misc]
        return self.set(self + other)

    def __isub__(self, other: Any) -> Self:  # type: ignore[misc]
        return self.set(self - other)


class Array:
    """An index short of a full one gives a row, and the last can run on into the rows before and after."""

    def __init__(self, kind: types.Array, llvm: Any) -> None:
        assert kind.layout == "C"
        array = current.context.make_array(kind)(current.context, current.builder, llvm)
        self.dtype, self._data, self._size = as_dtype(kind.dtype), array.data, Value(array.nitems, INDEX)
        self.shape = [Value(side, INDEX) for side in cgutils.unpack_tuple(current.builder, array.shape)]
        self._start, self._lanes = cast(0, INDEX), 0

    def by(self, lanes: int) -> Array:
        """Return the same array, where an index gives so many elements from there on."""
        view = copy.copy(self)
        view._lanes = lanes
        return view

    def __getitem__(self, index: Any) -> Any:
        view = self._at(index)
        if view.shape:
            return view
        return Value(current.builder.load(view._pointer(), align=self.dtype.itemsize), self.dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        pointer = self._at(index)._pointer()
        current.builder.store(cast(value, self.dtype, self._lanes).llvm, pointer, align=self.dtype.itemsize)

    def fields(self, count: int) -> list[Value]:
        return [self[index] for index in range(count)]

    def _at(self, index: Any) -> Array:
        parts = np.index_exp[index]
        place = cast(0, INDEX)
        for side, part in zip_longest(self.shape, parts, fillvalue=0):
            place = place * side + cast(part, INDEX)
        view = copy.copy(self)
        view.shape = self.shape[len(parts) :]
        view._start = self._start + place
        return view

    def _pointer(self) -> Any:
        builder = current.builder
        if config.BOUNDSCHECK:
            with when((self._start < 0) | (self._start + max(self._lanes, 1) > self._size)):
                current.context.call_conv.return_user_exc(builder, IndexError, ("a kernel left its array",))
        element = builder.gep(self._data, [self._start.llvm])
        return builder.bitcast(element, llvm_type(self.dtype, self._lanes).as_pointer())


def loop(*bounds: Any) -> Iterator[Value]:
    """Yield the index of a loop that runs as `range` does. The step is above 0."""
    if len(bounds) == 1:
        bounds = 0, *bounds
    start, stop, step = (cast(each, INDEX).llvm for each in (*bounds, 1)[:3])
    builder = current.builder
    with cgutils.for_range_slice(builder, start, stop, step) as (index, _):
        yield Value(index, INDEX)
        last = builder.block
    # The loops are as wide as they should be. Unrolling them would only take long to compile.
    module = builder.module
    hints = [module.add_metadata([name]) for name in ("llvm.loop.disable_nonforced", "llvm.loop.unroll.disable")]
    node = module.add_metadata([module.get_unique_name("loop"), *hints])
    node.operands = (node, *hints)
    last.terminator.set_metadata("llvm.loop", node)


def as_long_as(condition: Callable[[], Value]) -> Iterator[None]:
    builder = current.builder
    test, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition().llvm, body, end)
    builder.position_at_end(body)
    yield
    builder.branch(test)
    builder.position_at_end(end)


def when(condition: Value) -> Any:
    return current.builder.if_then(condition.llvm)


@contextmanager
def tracing(context: Any, builder: Any, kinds: Any, packed: Any) -> Iterator[list[Array | Value]]:
    """Yield a kernel's arguments, from a tuple of them."""
    current.context, current.builder = context, builder
    values = zip(kinds, cgutils.unpack_tuple(builder, packed), strict=True)
    yield [Array(kind, each) if isinstance(kind, types.Array) else Value(each, INDEX) for kind, each in values]
    vars(current).clear()
