"""How Numba compiles the kernels here, and caches them on disk."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler

SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()[:24]


class _Cache(FunctionCache):
    """Numba looks only at a function's own file, though it compiles in the helpers and constants of others."""

    def _index_key(self, *arguments: Any) -> tuple[Any, ...]:
        return *super()._index_key(*arguments), SOURCES


def _compiler(**options: Any) -> Any:
    def compile_lazily(function: Any) -> Any:
        # No fastmath: the vector and scalar forms of a loop must round alike, or the bits would depend on the tiling.
        compiled = njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # nowhere to cache: compile in each process
            compiled._cache = _Cache(function)
        return compiled

    return compile_lazily


kernel = _compiler()
# For kernels that allocate nothing: counting the references to each row that they slice would take much of their time.
row_kernel = _compiler(_nrt=False)
row_inline = _compiler(_nrt=False, forceinline=True)
inline: Any = njit(inline="always", error_model="numpy")


class NoOverlap(Compiler):
    """Promises that what a function writes overlaps no other argument. A table look-up vectorises only with that."""

    def define_pipelines(self) -> list:
        self.state.flags.noalias = True
        return super().define_pipelines()
