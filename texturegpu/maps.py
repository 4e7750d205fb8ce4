"""The result of a call."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from texturegpu.bands import bands
from texturegpu.errors import suggestion
from texturegpu.quantize import Quantizer
from texturegpu.spec import Spec


@dataclass(frozen=True, eq=False, repr=False)
class Maps:
    """Texture maps, with the settings that made them.

    Attributes
    ----------
    array : array
        float32, shaped (..., bands, H, W), of the same kind as the input.
    names : list of str
        One name for each band.
    spec : Spec
        What was computed.
    """

    array: Any
    names: list[str]
    spec: Spec
    _quantizers: tuple[Quantizer, ...]  # one for all the planes, or one for each
    _georeference: Any = None  # of the input plane

    @property
    def value_range(self) -> tuple[Any, Any]:
        """The (lo, hi) that was used: two floats, or two arrays where each plane of a batch has its own range."""
        if len(self._quantizers) == 1:
            return self._quantizers[0].lo, self._quantizers[0].hi
        ends = np.array([(each.lo, each.hi) for each in self._quantizers]).reshape(*self.array.shape[:-3], 2)
        return ends[..., 0], ends[..., 1]

    def __getitem__(self, name: str) -> Any:
        """One band by its name, (..., H, W); or all the bands of a feature that has several, (..., n, H, W)."""
        key = name.lower() if isinstance(name, str) else repr(name)
        if key in self.names:
            return self.array[..., self.names.index(key), :, :]
        levels = max((each.levels for each in self._quantizers), default=self.spec.levels)
        found = [index for index, band in enumerate(bands(self.spec, levels)) if band.feature == key]
        if not found:
            raise KeyError(f"no band {name!r}; {suggestion(key, self.names)}The features: {self.spec.features}")
        return self.array[..., found[0] if len(found) == 1 else slice(found[0], found[-1] + 1), :, :]
