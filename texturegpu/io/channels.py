"""What a file's channels mean, and how they become luma and validity. Every format shares these rules."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from texturegpu.arrays import Patch
from texturegpu.luma import Scaling, to_luma
from .faults import Unreadable
from .options import ReadOptions, within


class Model(Enum):
    GRAY = auto()  # one band, or several that are not colour
    MIN_IS_WHITE = auto()
    INK = auto()  # as that, but no writer means it otherwise: so a mask is inverted too
    Y_FIRST = auto()  # luma, and then chroma
    PALETTE = auto()
    RGB = auto()
    CMYK = auto()


_COLOUR_CHANNELS = {Model.RGB: 3, Model.CMYK: 4}
GRAY = 0x010101  # the labels of all grays are multiples of it


@dataclass(frozen=True, eq=False)
class Channels:
    """What a file declares about its samples."""

    model: Model = Model.GRAY
    count: int = 1
    alpha: int | None = None  # the channel that is 0 where a pixel is fully transparent
    full_scale: int | None = None
    palette: np.ndarray | None = None  # uint8 rows of red, green, blue and perhaps alpha
    nodata: tuple[float, ...] = ()  # a pixel is invalid where all its colour channels hold this, or these in turn
    padding_bits: int = 0  # below each sample
    names: tuple[str | None, ...] = ()
    lossy: bool | None = False  # so that a mask comes back blurred; None where that is not known
    black: int = 0  # what video in limited range stores for 0
    missing: tuple[float, ...] = ()  # further values, each of which is nodata
    alpha_masks: bool = True  # GDAL ignores alpha beside nodata, where it is often a band such as near infrared
    scalings: tuple[Scaling, ...] = ()  # of each channel, which are never applied

    @classmethod
    def usual(cls, count: int, full_scale: int | None = None) -> "Channels":
        """Gray, gray and alpha, RGB, or RGB and alpha; more channels than four are bands."""
        model = Model.RGB if count in (3, 4) else Model.GRAY
        return cls(model, count, count - 1 if count in (2, 4) else None, full_scale)


def limited_black(bits: int) -> int:
    """The Y of black in video of limited range."""
    return 16 << (bits - 8)


def scale_of_depth(bits: int) -> int | None:
    """The `full_scale` of unsigned samples of this depth."""
    return 2**bits if bits < 16 else None


class Conversion:
    """The way from stored samples to the plane that the options ask for."""

    def __init__(self, channels: Channels, stored_type: np.dtype, options: ReadOptions) -> None:
        if stored_type.kind not in "biufc":
            raise Unreadable(f"its samples are of type {stored_type.name}; only numbers have luma")
        self.is_complex = stored_type.kind == "c"
        stored_type = np.finfo(stored_type).dtype if self.is_complex else stored_type
        self._channels, self._weights = channels, options.luma
        self.values, self.band_count = value_channels(channels, options.band), channels.count
        self._nodata = options.nodata
        scaling = channels.scalings[self.values[0]] if channels.scalings else None
        self.scaling = None if scaling == (1, 0) else scaling
        self.has_valid_range = options.valid_range is not None
        self._valid_range = None if options.spacing else options.valid_range  # there, it is for the resampled values
        self._has_alpha = channels.alpha not in (None, *self.values)  # a band that is asked for is data
        self._has_alpha &= channels.alpha_masks
        self.used = self.values + [channels.alpha or 0] * self._has_alpha
        self.unused = channels.count - len(self.used) if options.band is None and len(self.values) > 2 else 0
        self._is_lookup = channels.model is Model.PALETTE and self.values == [0]
        is_bytes = self._is_lookup or stored_type.kind == "b"
        self.dtype = np.dtype(np.uint8) if is_bytes else stored_type.newbyteorder("=")
        self.full_scale = 256 if self._is_lookup else 2 if stored_type.kind == "b" else channels.full_scale

    def __call__(self, samples: np.ndarray, as_mask: bool = False) -> Patch:
        """Pixels and validity from (rows, columns, channels) samples, whose channels are those of `used`."""
        stored = samples
        if self.is_complex:  # in float64, since NumPy's own abs rounds differently from one processor to another
            with np.errstate(over="ignore"):
                samples = np.hypot(samples.real, samples.imag, dtype=np.float64).astype(self.dtype)
        samples = samples.astype(np.uint8 if samples.dtype == bool else samples.dtype.newbyteorder("="), copy=False)
        values = samples[..., : len(self.values)]
        pixels = self._labels(values) if as_mask else self._luma(values)
        checks = [samples[..., -1] != 0] if self._has_alpha else []
        if self._channels.nodata:
            checks.append(~self._is_nodata(values))
        checks += [(values != each).any(axis=-1) for each in self._channels.missing]
        if self._nodata is not None:
            compared = pixels[..., None] if self._channels.padding_bits else stored[..., : len(self.values)]
            with np.errstate(over="ignore"):
                checks.append((compared != self._nodata).any(-1))
        checks += within(pixels, self._valid_range)
        if self._is_lookup and self._palette.shape[1] == 4 and not as_mask:
            checks.append((self._palette[:, 3] != 0)[values[..., 0]])
        if pixels.dtype.kind == "f":
            checks.append(np.isfinite(pixels))
        return pixels, all_of(checks)

    @property
    def hides_stored_values(self) -> bool:
        return self._is_lookup or self._channels.model is Model.MIN_IS_WHITE

    @property
    def packs_colours(self) -> bool:
        """Whether each colour is a label."""
        return len(self.values) == 3 and self.dtype == np.uint8 and not self._channels.lossy

    @property
    def has_other_labels(self) -> bool:
        """Whether a mask's values can differ from its luma."""
        return self.hides_stored_values or (len(self.values) == 3 and not self._channels.lossy)

    def looks_inverted(self, labels: np.ndarray) -> bool:
        """Whether a viewer shows the value 0 brighter than each of these labels."""
        if not (self.hides_stored_values and labels.size):
            return False
        shown = self._luma(np.append(labels.dtype.type(0), labels)[None, :, None])[0]
        return bool(shown[0] > shown[1:].max())

    def _labels(self, values: np.ndarray) -> np.ndarray:
        """A number for each pixel of a mask, which is 0 where all that is stored is."""
        if self.hides_stored_values:
            return values[..., 0]
        if values.shape[-1] != 3:
            return self._luma(values)
        if self.packs_colours:
            return values @ np.array([2**16, 2**8, 1], np.uint32)
        return np.abs(values).max(axis=-1)

    def _luma(self, values: np.ndarray) -> np.ndarray:
        if values.shape[-1] == 4:
            return to_luma(_rgb_of_cmyk(values, self.full_scale), self._weights)
        if values.shape[-1] == 3:
            return to_luma(values, self._weights)
        gray = values[..., 0]
        if self._is_lookup:
            return to_luma(self._palette[None], self._weights)[0][gray]
        if self._channels.padding_bits:
            return gray >> self._channels.padding_bits
        if self._channels.model in (Model.MIN_IS_WHITE, Model.INK):
            return -gray if gray.dtype.kind == "f" else self.full_scale - 1 - gray if self.full_scale else ~gray
        return gray

    @cached_property
    def _palette(self) -> np.ndarray:
        if self._channels.palette is None:
            raise Unreadable("it is a palette image without a palette")
        return full_palette(self._channels.palette)

    def _is_nodata(self, values: np.ndarray) -> np.ndarray:
        nodata = self._channels.nodata
        each = nodata * len(self.values) if len(nodata) == 1 else [nodata[channel] for channel in self.values]
        return np.logical_and.reduce([values[..., place] == value for place, value in enumerate(each)])


def all_of(checks: list[np.ndarray]) -> np.ndarray | None:
    """Where every check holds; None if that is everywhere."""
    failed = [each for each in checks if not each.all()]
    return np.logical_and.reduce(failed) if failed else None


def full_palette(palette: np.ndarray) -> np.ndarray:
    """A palette of at least 256 entries. Those that the file lacks are opaque black, as viewers show them."""
    black = np.array([0, 0, 0, 255][: palette.shape[1]], np.uint8)
    return np.vstack([palette, np.tile(black, (max(256 - len(palette), 0), 1))])


def value_channels(channels: Channels, band: int | str | None) -> list[int]:
    count, names = channels.count, [name for name in channels.names if name]
    if (isinstance(band, str) or (band or 0) > count) and names.count(str(band)) == 1:  # such as a wavelength
        return [channels.names.index(str(band))]
    if isinstance(band, str) and band in names:
        raise Unreadable(f"band={band!r} is not allowed: {names.count(band)} bands have that name; give its number")
    choices = f"from 1 to {count}" + (f", or by name: {listed(names)}" if names else "")
    if isinstance(band, str) or (band or 0) > count:
        raise Unreadable(f"band={band!r} is not allowed: it has {count} band{'s' * (count > 1)}, counted {choices}")
    if band is not None:
        return [band - 1]
    needed = _COLOUR_CHANNELS.get(channels.model, 1)
    if count < needed:
        raise Unreadable(f"it claims to be {channels.model.name}, but has {count} channel(s)")
    others = count - (channels.alpha is not None) - (needed if needed > 1 else 0)
    if others > 1 and channels.model not in (Model.Y_FIRST, Model.PALETTE):
        raise Unreadable(f"it has {count} bands that are not just colour: choose one with band (--band), {choices}")
    return list(range(needed))


def listed(names: list[str]) -> str:
    """Names from a file, fit for a message."""
    return ", ".join(name if name.isprintable() else ascii(name) for name in names[:100]) + ", ..." * (len(names) > 100)


def _rgb_of_cmyk(inks: np.ndarray, full_scale: int | None) -> np.ndarray:
    is_float = inks.dtype.kind == "f"
    full = 1.0 if is_float else float(full_scale - 1 if full_scale else np.iinfo(inks.dtype).max)
    rgb = np.empty((*inks.shape[:2], 3), inks.dtype)
    for row, ink in zip(rgb, inks, strict=True):  # by rows, to keep the float64 temporaries small
        exact = (full - ink[:, :3]) * (full - ink[:, 3:]) / full
        row[...] = exact if is_float else exact.round()
    return rgb
