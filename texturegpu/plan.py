"""The public way in: a `Plan`, and the one-call function over it."""

from typing import Any

from texturegpu.engine import Engine
from texturegpu.maps import Maps
from texturegpu.spec import Spec


class Plan:
    def __init__(self, spec: Spec, backend: str = "auto", *, device: int | None = None, threads: int | None = None):
        self._engine = Engine(spec, backend, device, threads)

    def __call__(self, image: Any, mask: Any = None, *, out: Any = None) -> Maps:
        return self._engine.maps(image, mask, out=out)


def texture_maps(image: Any, *, mask: Any = None, backend: str = "auto", out: Any = None, **settings: Any) -> Maps:
    return Plan(Spec.from_dict(settings), backend)(image, mask, out=out)
