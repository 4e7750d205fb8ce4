"""Many small images in one call of a back end.

Each image is worked on by the usual code, in a coroutine that pauses where it would call the back end. When all have
paused, the calls that are alike are stacked into one. No result depends on which others were in its stack.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate, cycle, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from greenlet import getcurrent, greenlet

from texturegpu.arrays import Planes, concatenated
from texturegpu.backends.base import Backend, Request, Rows
from texturegpu.grid import Tile
from texturegpu.quantize import Quantizer, valid_values
from texturegpu.quantize.values import ValueSample
from texturegpu.spec import Spec
from . import Engine

_MOST_LABELS = 2**22  # in an image that shares a call, so that those of a stack fit in 32 bits


class CellsCall(NamedTuple):
    """Asks for the maps of some planes or volumes, or for the moments of those maps."""

    spec: Spec
    planes: Planes
    tile: Tile
    quantizers: Sequence[Quantizer]
    only_moments: bool

    def kind(self) -> Hashable:
        levels = frozenset(each.levels for each in self.quantizers)
        return self.spec, _kind_of(self.planes), self.tile, levels, self.only_moments

    def answer(self, engine: Engine) -> Any:
        compute = engine.moments if self.only_moments else engine.maps
        with engine.session(self.planes.pixels):
            return compute(engine.backend.adopt(self.planes), self.tile, self.quantizers)

    @staticmethod
    def ask_as_one(calls: Sequence["CellsCall"]) -> tuple["CellsCall", Callable[[Any], list[Any]]]:
        counts = [len(call.planes.pixels) for call in calls]
        quantizers = [each for call in calls for each in islice(cycle(call.quantizers), len(call.planes.pixels))]
        if len(set(quantizers)) == 1:
            quantizers = quantizers[:1]
        stack = calls[0]._replace(planes=concatenated([call.planes for call in calls]), quantizers=quantizers)
        return stack, lambda result: [result[start:stop] for start, stop in pairwise(accumulate(counts, initial=0))]


class RowsCall(NamedTuple):
    """Asks for the rows of a plane's or a volume's regions."""

    request: Request
    volume: Planes
    labels: np.ndarray

    @property
    def spec(self) -> Spec:
        return self.request.spec

    def kind(self) -> Hashable:
        if self.spec.axes == 3 or len(self.labels) > 1 or self.labels.max(initial=0) > _MOST_LABELS:
            return id(self)
        return self.request, _kind_of(self.volume)

    def answer(self, engine: Engine) -> Rows:
        with engine.session(self.volume.pixels):
            return engine.rows(*self)

    @staticmethod
    def ask_as_one(calls: Sequence["RowsCall"]) -> tuple["RowsCall", Callable[[Any], list[Any]]]:
        """Stack the planes as slices, and let each one's labels count on from those of the last."""
        offsets = list(accumulate((int(call.labels.max(initial=0)) for call in calls), initial=0))
        labels = np.empty((len(calls), *calls[0].labels.shape[1:]), np.min_scalar_type(offsets[-1]))
        for plane, call, offset in zip(labels[:, None], calls, offsets, strict=False):
            np.add(call.labels, offset, plane, dtype=labels.dtype, casting="unsafe")
            plane *= call.labels > 0
        stack = RowsCall(calls[0].request, concatenated([call.volume for call in calls]), labels)
        return stack, lambda rows: [*map(RowsCall._own_part, calls, cycle([rows]), offsets, offsets[1:])]

    def _own_part(self, rows: Rows, offset: int, last: int) -> Rows:
        sample = ValueSample.of(Planes(valid_values(self.volume.where(self.labels > 0)).ravel()))
        return rows.between(offset, last)._replace(sample=sample)


Call = CellsCall | RowsCall
Ask = Callable[[Any], Any]  # answers a call, or raises its fault


def _kind_of(planes: Planes) -> Hashable:
    return planes.pixels.shape[1:], planes.pixels.dtype, planes.valid is None


class _HostOnly(Backend):
    """Looks at values on the host, and counts nothing."""

    name = "shared"

    def compute(self, *arguments: Any, **keywords: Any) -> None:
        raise NotImplementedError

    def rows(self, *arguments: Any) -> Rows:
        raise NotImplementedError


class SharingEngine(Engine):
    """Serves the functions that are given to `run_together`. Maps that it returns are good until its next call."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec, _HostOnly(spec))

    def maps(self, planes: Planes, tile: Tile, quantizers: Sequence[Quantizer], all_valid: bool = False) -> Any:
        return _pause(CellsCall(self.spec, planes, tile, quantizers, only_moments=False))

    def moments(self, planes: Planes, tile: Tile, quantizers: Sequence[Quantizer]) -> Sequence[np.ndarray]:
        return _pause(CellsCall(self.spec, planes, tile, quantizers, only_moments=True))

    def rows(self, request: Request, volume: Planes, labels: Any) -> Rows:
        return _pause(RowsCall(request, volume, labels))


class _Returned(NamedTuple):
    results: list[Any]  # of one, which its reader takes out


_idle_coroutines: list[greenlet] = []  # a new one costs as much as decoding a small file, for the pages of its stack


def _pause(word: Call | _Returned) -> Any:
    scheduler: Any = getcurrent().parent
    return scheduler.switch(word)


def _serve(functions: list[Callable[[], Any]]) -> None:
    """Run one function after another. Each comes in a list, so that nothing here keeps it alive."""
    while True:
        functions = _pause(_Returned([functions.pop()()]))


def run_together(functions: Sequence[Callable[[], Any]], ask: Ask) -> list[Any]:
    """Return what each function returns, having asked for the calls that they make in as few stacks as can be."""
    last_words = {}  # of each coroutine: a call, or what it has returned
    for function in functions:
        coroutine = _idle_coroutines.pop() if _idle_coroutines else greenlet(_serve)
        last_words[coroutine] = coroutine.switch([function])

    def answer(coroutines: list[greenlet]) -> None:
        calls = [last_words[each] for each in coroutines]
        stack, split = calls[0].ask_as_one(calls) if len(calls) > 1 else (calls[0], lambda result: [result])
        try:
            result = ask(stack)
        except Exception as error:
            if len(coroutines) == 1:
                last_words[coroutines[0]] = coroutines[0].throw(error)
                return
            for coroutine in coroutines:  # so that a fault is that of its own image alone
                answer([coroutine])
            return
        for coroutine, own in zip(coroutines, split(result), strict=True):
            last_words[coroutine] = coroutine.switch(own)

    while not all(isinstance(word, _Returned) for word in last_words.values()):
        alike = defaultdict(list)
        for coroutine, call in last_words.items():
            if not isinstance(call, _Returned):
                alike[call.kind()].append(coroutine)
        for coroutines in alike.values():
            answer(coroutines)
    _idle_coroutines.extend(last_words)
    return [word.results.pop() for word in last_words.values()]
