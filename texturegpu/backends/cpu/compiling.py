"""How Numba compiles the kernels here, and caches them on disk."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import platformdirs
from numba import config, njit, types
from numba.core.caching import CompileResultCacheImpl, FunctionCache, _CacheLocator
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from texturegpu.backends.compile_notice import compiling
from .tracing import VECTOR_BYTES, tracing

_SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()


class _Locator(_CacheLocator):
    """Numba would look only at a function's own file, though it compiles in the helpers and constants of others."""

    @classmethod
    def from_function(cls, *_: Any) -> "_Locator":
        return cls()

    def get_cache_path(self) -> str:
        asked = os.environ.get("TEXTUREGPU_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR")
        return asked or platformdirs.user_cache_dir("texturegpu")

    def get_source_stamp(self) -> str:
        return _SOURCES

    def get_disambiguator(self) -> str:
        return _SOURCES[:8]


class _Cache(FunctionCache):
    _impl_class = type("_Located", (CompileResultCacheImpl,), {"_locator_classes": [_Locator]})

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return signature, codegen.magic_tuple()  # the rest is in the function's name

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load the code with only Numba's runtime. Numba would first import all that it can compile, SciPy included."""
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # an empty or cut file, as a crash or a full disk leaves, fails to unpickle in any way
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):  # there is nowhere to write, or a damaged index cannot be replaced
            super().save_overload(*arguments)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function of scalar loops by Numba's own compiler."""
    dispatcher = njit(nogil=True, no_cfunc_wrapper=True)(function)
    dispatcher._cache = _Cache(function)
    dispatcher._compiler.compile = compiling()(dispatcher._compiler.compile)
    return dispatcher


def traced(kernel: Callable[..., Any]) -> Callable[..., None]:
    """Compile a function of `tracing.py`'s terms, once for each value of its positional arguments.

    Its keyword arguments are integers and C-contiguous arrays, which are known only when it runs.
    A kernel of several steps can be a class, whose constructor takes the arguments and whose `run` is traced.
    """

    @lru_cache(maxsize=1024)
    def specialised(settings: tuple[Any, ...], names: tuple[str, ...]) -> Any:
        @intrinsic
        def body(_: Any, packed: Any) -> Any:
            def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
                with tracing(context, builder, packed, *values) as arguments:
                    made = kernel(*settings, **dict(zip(names, arguments, strict=True)))
                    if isinstance(kernel, type):
                        made.run()
                return context.get_dummy_value()

            return types.none(packed), generate

        def call(*arguments: Any) -> None:
            body(arguments)  # type: ignore[call-arg]

        key = hashlib.sha256(repr((settings, names, VECTOR_BYTES, config.BOUNDSCHECK)).encode()).hexdigest()[:24]
        call.__qualname__ = f"{kernel.__name__}_{key}"
        return compiled(call)

    return lambda *settings, **arguments: specialised(settings, tuple(arguments))(*arguments.values())
