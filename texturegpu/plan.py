"""The public way in: a `Plan`, and the one-call function over it."""

import math
import os
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import numpy as np

from texturegpu.engine import Engine, Given, Warn
from texturegpu.engine.inputs import uneven_spacing
from texturegpu.errors import WrongArgument, warn
from texturegpu.intake import take_in
from texturegpu.interop import labelled, tensors
from texturegpu.interop.axes import doubt_about
from texturegpu.interop.convert import as_out, is_instance, is_lazy
from texturegpu.io.options import as_spacing
from texturegpu.io.placement import Placement
from texturegpu.luma import Luma
from texturegpu.maps import Maps, levels_of
from texturegpu.quantize import Quantizer
from texturegpu.quantize.given import LEVEL_SETTINGS, GivenLevels
from texturegpu.spec import Spec
from texturegpu.spec.settings import is_integer

_DEFAULT_SPEC = Spec()
_RECENT_PLANS = 8
_IDLE = "{} has no effect beside levels_from; leave one of them out"


class Plan:
    """A `Spec` made ready on a back end: compiled kernels and buffers, kept between calls.

    Any number of threads can call one Plan. A pickled Plan holds only its arguments, and is made anew where it is
    loaded, so ``"auto"`` chooses again there.

    Parameters
    ----------
    spec : Spec
        What to compute.
    backend : {"auto", "cuda", "cpu", "reference"}
        ``"auto"`` is cuda where that works, else cpu. ``"cuda"`` never falls back. ``"reference"`` is scikit-image,
        window by window, and slow.
    device : int, optional
        The card that cuda runs on. The default is the one that holds the image, else the current one.
    threads : int, optional
        How many threads cpu runs on. The default is one for each core.

    Raises
    ------
    BackendError
        The back end cannot run here. The message gives the cause and the remedy.

    Examples
    --------
    >>> import numpy as np
    >>> plan = Plan(Spec(window=7), backend="cpu")
    >>> plan(np.zeros((2, 48, 64), np.uint8)).array.shape
    (2, 8, 48, 64)
    """

    def __init__(
        self,
        spec: Spec = _DEFAULT_SPEC,
        backend: str = "auto",
        *,
        device: int | None = None,
        threads: int | None = None,
    ) -> None:
        self._engine = Engine(spec, backend, device, threads)

    @property
    def spec(self) -> Spec:
        """What the Plan computes."""
        return self._engine.spec

    @property
    def backend(self) -> str:
        """The back end in use: "cuda", "cpu" or "reference"."""
        return self._engine.backend.name

    def __call__(
        self,
        image: Any,
        mask: Any = None,
        *,
        out: Any = None,
        channel_axis: int | None = None,
        levels_from: Maps | str | os.PathLike[str] | None = None,
    ) -> Maps:
        """The maps of an image. The arguments and the result are those of `texture_maps`."""
        levels = None
        if levels_from is not None:
            levels = levels_of(levels_from)
            for name in levels.overrides(self.spec):
                warn(_IDLE.format(name))
        return maps_of(self._engine, image, mask, out=out, channel_axis=channel_axis, levels=levels)

    def __getstate__(self) -> dict[str, Any]:
        return {"spec": self.spec, **self._engine.options}

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        Plan.__init__(self, **arguments)

    def __repr__(self) -> str:
        return f"Plan({self.spec!r}, backend={self.backend!r})"


def texture_maps(
    image: Any,
    *,
    mask: Any = None,
    backend: str = "auto",
    device: int | None = None,
    threads: int | None = None,
    out: Any = None,
    channel_axis: int | None = None,
    levels_from: Maps | str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Maps:
    """Texture features of the window around each pixel, from its gray-level co-occurrence matrix [1]_.

    The last few Plans are kept, so a repeated call does not prepare again.

    Parameters
    ----------
    image : array_like or Luma
        (H, W), or (..., H, W) for a batch of independent planes, of any real type; (..., D, H, W) under a window of
        three sides. NumPy (masked too), CuPy, torch, xarray, Dask, or anything that speaks DLPack or
        ``__cuda_array_interface__``. For colour, see `to_luma`.
    mask : array_like or Luma, optional
        False or 0 where a pixel takes no part. Shaped as the image, or (H, W) for every plane. What `read_luma` or
        `read_volume` gave is laid on the image by its place.
    backend, device, threads
        As for `Plan`.
    out : array or Maps, optional
        Where to write: a C-contiguous float32 array of the result's shape, or an earlier result.
    channel_axis : int, optional
        The axis of colours or bands, which becomes the last of the batch: (H, W, C) gives maps of (C, bands, H, W).
    levels_from : Maps or path, optional
        Take the levels of these earlier or stored maps, plane by plane or band by band, in place of `levels`,
        `value_range`, `quantize` and `bin_width`. Those of a single plane serve every plane of a batch.
    **settings
        Any argument of `Spec`: `features`, `window`, `levels`, `value_range` and the rest. `value_range` can also be
        the two arrays that `Maps.value_range` gives for a batch.

    Returns
    -------
    Maps
        Its `array` is float32, shaped (..., bands, [D,] H, W), of the image's kind and on its device.

    Raises
    ------
    ValueError
        Names the wrong argument, its value and what is allowed.

    Warns
    -----
    TextureWarning
        Several values all fall into one level, or a given range clips over 5 % of the pixels; the image looks
        channels-last; or a setting has no effect.

    References
    ----------
    .. [1] R. M. Haralick, K. Shanmugam and I. Dinstein, "Textural Features for Image Classification",
       IEEE Transactions on Systems, Man, and Cybernetics SMC-3(6), 610-621, 1973.

    Examples
    --------
    Stripes of levels 0 and 1 differ by one level in three of the four directions:

    >>> import numpy as np
    >>> stripes = np.tile(np.uint8([0, 8]), (16, 8))
    >>> float(texture_maps(stripes)["contrast"][8, 8])
    0.75
    """
    spec, levels = _spec_and_levels(settings, levels_from)
    hashable = isinstance(backend, str) and isinstance(device, int | None) and isinstance(threads, int | None)
    plan = (_recent_plan if hashable else Plan)(spec, backend, device=device, threads=threads)
    return maps_of(plan._engine, image, mask, out=out, channel_axis=channel_axis, levels=levels)


def _spec_and_levels(settings: dict[str, Any], levels_from: Any) -> tuple[Spec, GivenLevels | None]:
    """A Spec holds neither earlier levels nor a range for each plane."""
    if levels_from is not None:
        for name in LEVEL_SETTINGS:
            if settings.pop(name, None) is not None:
                warn(_IDLE.format(name))
        return Spec.from_dict(settings), levels_of(levels_from)
    ends = settings.get("value_range")
    # Lists are left out, since two ranges would be taken for the lows and the highs.
    if isinstance(ends, tuple | list) and len(ends) == 2 and all(isinstance(e, np.ndarray) and e.ndim for e in ends):
        spec = Spec.from_dict({**settings, "value_range": "auto"})
        return spec, GivenLevels.of_ranges(spec, *ends)
    return Spec.from_dict(settings), None


_recent_plan = lru_cache(_RECENT_PLANS)(Plan)


def maps_of(
    engine: Engine,
    image: Any,
    mask: Any = None,
    *,
    out: Any = None,
    channel_axis: int | None = None,
    quantizer: Quantizer | None = None,
    levels: GivenLevels | None = None,
    warn: Warn = warn,
) -> Maps:
    """The maps of any kind of image. Its arrays are converted here, once on the way in and once on the way out."""
    out = out.array if isinstance(out, Maps) else out
    is_plain = mask is None and channel_axis is None and levels is None
    if is_instance(image, "cupy", "ndarray") and image.ndim == 2 and is_plain:
        if quantizer is None and out is None and (computed := engine.again(image, warn, None)):
            return Maps(computed.array, computed.names, engine.spec, computed.quantizers)
        array, names, quantizers = engine.maps(Luma(image), None, warn, quantizer, as_out(out))  # nothing to convert
        return Maps(tensors.as_given(array, image, out), names, engine.spec, quantizers)
    engine = engine.for_volumes if isinstance(image, Luma) and image.spacing is not None else engine
    axes = engine.spec.axes
    with tensors.on_stream_of(image):
        luma, mask, named, knows_plane = take_in(image, mask, channel_axis, axes, warn, may_stay_lazy=True)
        labels = None if named is None else labelled.labels_of_cells(named, engine.spec)
        batch = luma.pixels.shape[:-axes]
        bands = labelled.input_bands(labels, batch) if labels else _checked_bands(luma.bands, batch)
        spec = levels.in_spec(engine.spec) if levels else engine.spec
        given: Given = levels.for_planes(math.prod(batch), bands, warn) if levels else quantizer
        doubt = None if knows_plane else doubt_about(luma.pixels.shape, axes)
        for reason in filter(None, (doubt, uneven_spacing(engine.spec, luma.spacing))):
            warn(reason)
        if is_lazy(luma.pixels):
            from texturegpu.engine.chunked import lazy_maps

            if out is not None:
                raise ValueError("out is not allowed with a Dask image: the maps are lazy, so use dask.array.store")
            array, names, quantizers = lazy_maps(engine, cast(Any, luma.pixels), mask, warn, given)
        else:
            array, names, quantizers = engine.maps(luma, mask, warn, given, as_out(out))
        array = tensors.as_given(array, image, out)
        return Maps(array, names, spec, quantizers, _place_of(luma), labels, bands, given is not None)


def _checked_bands(bands: Any, batch: tuple[int, ...]) -> tuple[int | str, ...] | None:
    if bands is None:
        return None
    are_labels = np.ndim(bands) == 1 and all(isinstance(each, str) or is_integer(each) for each in bands)
    if not (are_labels and len(set(bands)) == len(bands) == math.prod(batch)):
        allowed = f"give a different number or name for each of the {math.prod(batch)} plane(s) or volume(s)"
        raise WrongArgument("bands", bands, allowed)
    return tuple(str(each) if isinstance(each, str) else int(each) for each in bands)


def _place_of(luma: Luma) -> Any:
    """A volume's `spacing` is its owner's to set."""
    if luma.spacing is None:
        return luma.georeference
    placement = luma.georeference if isinstance(luma.georeference, Placement) else Placement()
    return replace(placement, spacing=as_spacing(luma.spacing))
