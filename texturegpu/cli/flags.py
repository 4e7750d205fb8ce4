"""The flags that several commands share, each declared once.

A command takes a whole group as one parameter, and `expand_groups` shows typer the flags in it::

    def verify(spec_flags: SpecFlags, backend_flags: BackendFlags, samples: int = 200) -> None:
        engine = backend_flags.engine(spec_flags.spec())
"""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from texturegpu.backends import BACKENDS
from texturegpu.errors import WrongArgument
from texturegpu.spec import Spec
from texturegpu.spec.config import parse_setting, presets, read_config, with_flags
from texturegpu.spec.idle import idle_settings
from texturegpu.spec.regions import OF_WINDOWS, OWN_CHOICES, RegionSpec
from texturegpu.spec.settings import CHOICES, as_offsets
from . import console
from .values import parse_bands, parse_frames, parse_spacing, parse_times, parse_valid_range

if TYPE_CHECKING:
    from texturegpu.batch.frames import Reader
    from texturegpu.engine import Engine

Text = str | None
Texts = list[str] | None  # a flag that can be given several times
Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="INPUT",
        help="Files, folders to search, or - for Y4M or --raw video on standard input.",
        readable=False,  # one that is not fails alone, and the others are done
    ),
]


def option(panel: str, metavar: str | None, text: str, *names: str, **settings: Any) -> Any:
    """A flag whose help is listed under `panel`."""
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False, **settings)


def choice(panel: str, words: tuple[str, ...], text: str, *names: str) -> Any:
    """A flag that takes one of `words`, which the shell can complete."""
    return option(panel, "WORD", f"{text}: {', '.join(words)}.", *names, autocompletion=lambda: list(words))


LUMA_WEIGHTS = ("bt601", "bt709")
OUTPUT = "What to write"
_WHAT, _LEVELS, _PAIRS, _WINDOW = "What to compute", "Gray levels", "Pairs and directions", "Windows"
_VALID, _SCENES, _VIDEO, _WHERE = "Which pixels count", "Scenes and volumes", "Video and colour", "Where to compute"
BoundsFlag = Annotated[
    Text, option(_SCENES, "X,Y,X,Y", "Only this part of a scene: XMIN,YMIN,XMAX,YMAX in its CRS.", "--bounds")
]


@dataclass(frozen=True)
class SettingFlags(ABC):
    """--config, and a flag for each setting that maps and tables share. In a list of choices, the default is first."""

    config: Annotated[
        Text, option(_WHAT, "FILE", f"A TOML file of these settings, or a preset: {', '.join(presets())}. Flags win.")
    ] = None
    features: Annotated[
        Texts, option(_WHAT, "A,B", "Names from `texturegpu features`, or all. Default: the usual eight.")
    ] = None
    levels: Annotated[Text, option(_LEVELS, "N", "Gray levels, 2 to 65536. Default: 32.")] = None
    value_range: Annotated[
        Text, option(_LEVELS, "LO:HI", "What the levels span; or auto (default), minmax, p2:p98, batch, batch:p2:p98.")
    ] = None
    quantize: Annotated[Text, choice(_LEVELS, CHOICES["quantize"], "Levels of equal width or probability")] = None
    bin_width: Annotated[Text, option(_LEVELS, "X", "Levels of this width, in place of --levels.")] = None
    distances: Annotated[Texts, option(_PAIRS, "N,N", "Distances between a pair's pixels. Default: 1.")] = None
    angles: Annotated[Texts, option(_PAIRS, "N,N", "Degrees, counter-clockwise. Default: 0,45,90,135.")] = None
    offsets: Annotated[
        Texts, option(_PAIRS, "[DZ,]DY,DX", "In place of distances and angles; once for each.", "--offset", "--offsets")
    ] = None
    symmetric: Annotated[bool | None, option(_PAIRS, None, "Count each pair both ways (default), or not.")] = None
    combine: Annotated[Text, choice(_PAIRS, CHOICES["combine"], "How offsets become one band")] = None
    convention: Annotated[Text, choice(_WHAT, CHOICES["convention"], "Logarithm base and first level")] = None

    def settings(self) -> dict[str, Any]:
        """The config's settings, with the flags laid over them."""
        flags = self._flags()
        return with_flags({} if self.config is None else read_config(self.config), flags)

    def _flags(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None and name != "config"}
        if windows := given.pop("window", None):
            given |= {"window": windows[0]} if len(windows) == 1 else {"windows": windows + given.get("windows", [])}
        return {name: parse_setting(name, value) for name, value in given.items()}

    @abstractmethod
    def _spec_of(self, settings: dict[str, Any]) -> Spec:
        """It takes out of the settings those that it has no use for, and leaves other warnings to the caller."""

    def spec(self) -> Spec:
        return self.spec_and_batch_range()[0]

    def spec_and_batch_range(self) -> tuple[Spec, bool]:
        """The Spec, and whether its range is to be found over all the inputs, and not for each."""
        settings = self.settings()
        batch = re.fullmatch("batch(?::(p.+))?", str(settings.get("value_range")))
        if batch:
            settings["value_range"] = batch[1] or "minmax"
        try:
            spec = self._spec_of(settings)
        except WrongArgument as error:
            in_config = self.config is not None and error.name in settings and getattr(self, error.name) is None
            raise ValueError(f"{self.config}: {error}") if in_config else error from None
        flags = self._flags()
        for idle in idle_settings(spec, settings):
            is_overridden = idle.name not in flags and idle.because_of in flags
            if not (is_overridden or (idle.name == "value_range" and batch and not batch[1])):
                console.warn(idle if idle.name in flags else f"{self.config}: {idle}")
        return spec, bool(batch)

    def _pass_over(self, settings: dict[str, Any], names: Iterable[str], why: str) -> None:
        if found := [name for name in names if settings.pop(name, None) is not None]:
            console.say(f"note: {self.config}: {', '.join(found)} {'is' if len(found) == 1 else 'are'} not used: {why}")


@dataclass(frozen=True)
class SpecFlags(SettingFlags):
    """A flag for each setting of a Spec."""

    window: Annotated[
        Texts, option(_WINDOW, "N|HxW|DxHxW", "The window's side, or its sides; three for a volume. Default: 7.")
    ] = None
    windows: Annotated[Texts, option(_WINDOW, "N,HxW", "Several windows, as in 5,9,15x31.")] = None
    border: Annotated[Text, choice(_WINDOW, CHOICES["border"], "Where the window leaves the image")] = None
    fill_value: Annotated[Text, option(_WINDOW, "X", "What --border fill writes. Default: nan.")] = None
    step: Annotated[Text, option(_WINDOW, "N|[Zx]YxX", "Pixels between cells. Default: 1.")] = None

    def _spec_of(self, settings: dict[str, Any]) -> Spec:
        self._pass_over(settings, OWN_CHOICES, "only `texturegpu regions` has regions")
        return Spec.from_dict(Spec().to_dict() | settings)  # complete, so that it does not warn


@dataclass(frozen=True)
class RegionFlags(SettingFlags):
    """A flag for each setting of a region table."""

    aggregate: Annotated[Text, choice(_PAIRS, OWN_CHOICES["aggregate"], "How a volume's slices are counted")] = None
    levels_per: Annotated[Text, choice(_LEVELS, OWN_CHOICES["levels_per"], "What the levels are fitted to")] = None

    def _spec_of(self, settings: dict[str, Any]) -> Spec:
        self._pass_over(settings, OF_WINDOWS, "a region table has no windows")
        offsets = as_offsets("offsets", settings["offsets"]) if "offsets" in settings else ()
        return RegionSpec.of(len(offsets[0]) if offsets else 2, settings, quietly=True).counting


@dataclass(frozen=True)
class InputFlags:
    """How a file becomes planes or volumes of luma, and which of their pixels count."""

    mask: Annotated[
        Path | None,
        option(_VALID, "FILE|DIR", "An image that is 0 where pixels do not count, or polygons; or a folder of them."),
    ] = None
    label: Annotated[int | None, option(_VALID, "N", "Keep only this label of the mask.", min=0)] = None
    valid_range: Annotated[Text, option(_VALID, "LO:HI", "Only these values count, both ends included.")] = None
    nodata: Annotated[float | None, option(_VALID, "VALUE", "A value that does not count.")] = None
    band: Annotated[Texts, option(_SCENES, "N,NAME", "Bands, channels or variables, from 1 or by name; or all.")] = None
    spacing: Annotated[Text, option(_SCENES, "X|ZxYxX", "Resample volumes to this spacing, in the file's units.")] = (
        None
    )
    frames: Annotated[
        Text, option(_VIDEO, "A:B:STEP", "The frames to read, counted from 0; or by time, as 10s:20s.")
    ] = None
    raw: Annotated[Text, option(_VIDEO, "WxH:FORMAT", "The layout of raw video, as in 3840x2160:yuv420p10le.")] = None
    luma: Annotated[str, choice(_VIDEO, LUMA_WEIGHTS, "The weights that turn colour into luma")] = "bt601"

    def as_words(self) -> list[str]:
        """The flags that were given."""
        given = {name: value for name, value in vars(self).items() if value != getattr(InputFlags, name)}
        return [f"--{name.replace('_', '-')}={','.join(v) if isinstance(v, list) else v}" for name, v in given.items()]

    def reader(self, spec: Spec) -> "Reader":
        from texturegpu.batch.frames import EVERY_BAND, Reader
        from texturegpu.io.layouts import parse_raw
        from texturegpu.io.options import ReadOptions, as_spacing, check_band

        if self.label is not None and self.mask is None:
            raise WrongArgument("label", self.label, "it picks a label of --mask, and none was given")
        bands = parse_bands(self.band or [])
        is_one = len(bands) == 1 and bands != (EVERY_BAND,)
        for band in bands:
            check_band(band)
        times, frames = None, None
        if self.frames is not None and "s" in self.frames.lower():
            times, step = parse_times(self.frames)
            frames = slice(None, None, step)
        elif self.frames is not None:
            frames = parse_frames(self.frames)
        options = ReadOptions(
            band=bands[0] if is_one else None,
            nodata=self.nodata,
            valid_range=None if self.valid_range is None else parse_valid_range(self.valid_range),
            raw=None if self.raw is None else parse_raw(self.raw),
            luma=self.luma,
            frames=frames,
            times=times,
            label=self.label,
            volumes=spec.axes == 3 or self.spacing is not None,
            spacing=None if self.spacing is None else as_spacing(parse_spacing(self.spacing)),
        )
        return Reader(options, self.mask, () if is_one else bands)


@dataclass(frozen=True)
class BackendFlags:
    backend: Annotated[str, choice(_WHERE, BACKENDS, "The back end")] = "auto"
    device: Annotated[int | None, option(_WHERE, "N", "The card to use, counted from 0.", min=0)] = None
    threads: Annotated[int | None, option(_WHERE, "N", "Threads for cpu. Default: one a core.", min=1)] = None

    def engine(self, spec: Spec) -> "Engine":
        from texturegpu.engine import Engine

        return Engine(spec, self.backend, self.device, self.threads)


@dataclass(frozen=True)
class BatchFlags:
    levels_from: Annotated[Path | None, option(_LEVELS, "FILE", "Take the levels of these stored maps.")] = None
    max_memory: Annotated[Text, option(_WHERE, "SIZE", "The memory to work in, as in 512MB. Default: 1.5GB.")] = None
    shard: Annotated[Text, option(_WHERE, "I/N", "Do only part I of N of the inputs, for a job array.")] = None
    scheduler: Annotated[Text, option(_WHERE, "ADDRESS", "Hand the inputs to this Dask scheduler's workers.")] = None


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer needs it: each parameter whose type is a dataclass gives way to that class's fields."""
    declared = inspect.signature(command, eval_str=True).parameters.values()
    groups: dict[str, Any] = {each.name: each.annotation for each in declared if is_dataclass(each.annotation)}
    parameters = [
        member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for each in declared
        for member in (inspect.signature(groups[each.name]).parameters.values() if each.name in groups else [each])
    ]

    @wraps(command, assigned=("__name__", "__doc__"))
    def expanded(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    vars(expanded).update(__signature__=inspect.Signature(parameters))
    del expanded.__wrapped__
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded
