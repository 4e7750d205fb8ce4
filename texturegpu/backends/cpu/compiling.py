"""How Numba compiles the kernels here, and caches them on disk."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit, typeof, void
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.compiler import Compiler

SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()[:24]


class _Cache(FunctionCache):
    """Numba looks only at a function's own file, though it compiles in the helpers and constants of others."""

    def _index_key(self, *arguments: Any) -> tuple[Any, ...]:
        return *super()._index_key(*arguments), SOURCES

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # an empty or cut file, as a crash or a full disk leaves, fails to unpickle in any way
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):  # the disk is full, or a damaged index cannot be replaced
            super().save_overload(*arguments)


def _with_cache(compiled: Any, function: Any) -> Any:
    with suppress(RuntimeError):  # nowhere to cache: compile in each process
        compiled._cache = _Cache(function)
    return compiled


def _compiler(**options: Any) -> Any:
    # No fastmath: the vector and scalar forms of a loop must round alike, or the bits would depend on the tiling.
    return lambda function: _with_cache(njit(nogil=True, error_model="numpy", **options)(function), function)


def callback(*types: Any) -> Any:
    """Compiles a function that kernels take as an argument, and so need not be compiled again for."""

    def compile_now(function: Any) -> Any:
        compiled = CFunc(function, (types, void), {}, {"error_model": "numpy", "_nrt": False}, _NoOverlap)
        _with_cache(compiled, function).compile()
        # Otherwise each call that passes it works out its type anew, holding the interpreter lock.
        compiled._numba_type_ = typeof(compiled)  # type: ignore[attr-defined]
        return compiled

    return compile_now


kernel = _compiler()
# For kernels that allocate nothing: counting the references to each row that they slice would take much of their time.
row_kernel = _compiler(_nrt=False)
row_inline = _compiler(_nrt=False, forceinline=True)
inline: Any = njit(inline="always", error_model="numpy")


class _NoOverlap(Compiler):
    """Promises that what a function writes overlaps no other argument. A table look-up vectorises only with that."""

    def define_pipelines(self) -> list:
        self.state.flags.noalias = True
        return super().define_pipelines()
