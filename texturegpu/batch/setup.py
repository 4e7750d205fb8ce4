"""What every frame of a batch goes by, and the way from an input to its frames."""

import inspect
import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

from texturegpu.backends import BACKENDS, check_device_and_threads, uses_first_card
from texturegpu.engine import Engine, spec_for
from texturegpu.engine.sharing import SharingEngine
from texturegpu.engine.tables import RegionValues
from texturegpu.engine.tiles import DEFAULT_BUDGET, Budget, TiledImage
from texturegpu.engine.values import TiledValues
from texturegpu.errors import BackendError, CannotStart, InputError, Say, Warn
from texturegpu.grid import Tile, whole
from texturegpu.image import Box, Image, box_shape, whole_box
from texturegpu.image.metadata import changed
from texturegpu.inputs import Subject
from texturegpu.inputs.opening import OpenInput
from texturegpu.inputs.overlays import OverlaySource
from texturegpu.inputs.selection import Selection, select, take_window
from texturegpu.plan import spec_and_levels
from texturegpu.quantize import Quantizers, explicit_range
from texturegpu.quantize.fitting import Ranges, auto_ranges, fixed_levels, levels_in, matched_to_limited_range
from texturegpu.quantize.given import GivenLevels
from texturegpu.quantize.outliers import NO_RANGE
from texturegpu.quantize.values import ArrayValues, Values
from texturegpu.readers import is_image
from texturegpu.readers.formats import stem_of
from texturegpu.readers.vectors import is_polygons
from texturegpu.spec import Range, Spec
from texturegpu.spec.config import with_configured_label
from texturegpu.spec.settings import as_choice
from texturegpu.spec.text import parse_bytes, parse_setting
from .discovery import Input
from .identity import digest_of_files, stamp_of
from .paths import comparable, is_folder

SELECTION_KEYWORDS = tuple(inspect.signature(select).parameters)
_starting = threading.Lock()
_sharing_engine = cache(SharingEngine)


@dataclass(frozen=True)
class Work:
    """One frame of an input."""

    input: Input
    subject: Subject
    spec: Spec  # with the frame's axes
    title: str
    numbered: bool  # it is one of a video or a stack
    share: float  # of its input; 0 where the number of frames is not known
    stamp: str | None  # see `identity.stamp_of`
    files_digest: Callable[[], str | None]
    files: ExitStack  # closes its input

    @property
    def area(self) -> Box:
        return self.subject.area or whole_box(self.subject.image.shape)

    @property
    def cells(self) -> Tile:
        return self.subject.cells or whole(self.spec, self.subject.image.shape)

    @property
    def pixel_count(self) -> int:
        return self.subject.image.channel_count * math.prod(box_shape(self.area))

    def tiled(self, budget: Budget | None) -> TiledImage:
        return TiledImage(self.subject.image, self.subject.area, budget)


@dataclass(frozen=True)
class Setup:
    spec: Spec
    selection: Selection  # whose mask and labels can be folders, with a file for each input
    backend: str = "auto"
    device: int | None = None
    threads: int | None = None
    memory: int = DEFAULT_BUDGET  # bytes, for this process and its workers
    levels: GivenLevels | None = None  # that all the frames share, where a Spec cannot hold them
    ranges: Ranges | None = None  # the automatic ones of the whole run
    has_limited_video: bool = False  # to which any in full range is then matched
    passes: int = 1  # over each input, where its channels are taken one at a time
    awaits_ranges: bool = False  # so that only frames with a declared range can be done yet
    shares_calls: bool = False  # of the back end among frames, as in a worker
    # Masks and labels by folder and stem. The copies of a Setup share it.
    _listings: dict[Path, dict[str, list[Path]]] = field(default_factory=dict, compare=False)

    @property
    def overlay_paths(self) -> list[Path]:
        """Those of the masks and labels."""
        overlays = filter(None, (*self.selection.masks, self.selection.labels))
        return [each.source for each in overlays if isinstance(each.source, Path)]

    def reading(self, **changes: Any) -> "Setup":
        """Return the Setup with other `ReadOptions`."""
        return replace(self, selection=replace(self.selection, options=replace(self.selection.options, **changes)))

    def engine_for(self, spec: Spec) -> Engine:
        """Return the engine, which is started when a frame first needs it and then kept, once for each process."""
        if self.shares_calls:
            return _sharing_engine(spec)
        with _starting:
            try:
                return _start(spec, self.backend, self.device or 0, self.threads)  # no image comes on a card
            except (BackendError, ValueError) as error:
                raise CannotStart(str(error)) from error

    @property
    def fits_run(self) -> bool:
        """Whether all the inputs share an automatic range."""
        return self.spec.shares_levels_per == "run" and self.spec.fits_auto_range and not self.levels

    @property
    def pools_levels(self) -> bool:
        """Whether they share levels of another kind that depend on their values."""
        is_fixed = explicit_range(self.spec) and not self.spec.bin_width
        return self.spec.shares_levels_per == "run" and not (self.spec.fits_auto_range or is_fixed or self.levels)

    def must_wait(self, work: Work) -> bool:
        """Say whether a frame's levels depend on other inputs that have yet to be looked at."""
        image = work.subject.image
        is_video = image.metadata.full_range is not None or image.metadata.black > 0
        return self.awaits_ranges and (is_video or not fixed_levels(work.spec, image))

    def given_levels(self, image: Image, warn: Warn) -> Quantizers | None:
        """Return a frame's levels, unless those follow from the frame alone."""
        if self.levels:
            return self.levels.for_image(image, warn)
        fixed = fixed_levels(self.spec, image)
        if fixed and self.has_limited_video and image.metadata.full_range:
            return tuple(matched_to_limited_range(each) for each in fixed)
        if fixed or self.ranges is None:
            return None
        return levels_in(self.ranges, self.spec, image)

    def own_ranges(self, work: Work, tiled: TiledImage) -> Ranges:
        """Return the automatic ranges of one frame, or of its regions."""
        image, regions = work.subject.image, work.subject.regions
        if fixed_levels(work.spec, image):
            return {}
        values: Values
        if regions:
            values = RegionValues(self.engine_for(work.spec), tiled, regions)
        else:
            values = TiledValues(tiled, work.spec) if tiled.budget else ArrayValues(tiled.planes)
        return auto_ranges(work.spec, values, image)

    def ranges_used(self, image: Image, own: Sequence[Range]) -> list[Any]:
        """Return, to record with a result, each channel, its automatic lo and hi, and its stored number and name.

        `own` has the range of each channel, in case the frame found them by itself.
        """
        used = []
        about = image.metadata
        for at, (channel, scale) in enumerate(zip(image.plane_channels, cycle(image.declared_scales))):
            span = own[at] if self.ranges is None else self.ranges.get(channel, NO_RANGE)
            aliases = [*about.channel_numbers[at : at + 1], *about.channel_names[at : at + 1]]
            if self.fits_run and not scale and span != NO_RANGE:
                used.append([channel, *span, *filter(None, aliases)])
        return used

    def has_ranges(self, used: list[Any]) -> bool:
        """Say whether a result with these recorded ranges is on this run's scale."""
        return all((self.ranges or {}).get(channel) == (lo, hi) for channel, lo, hi, *_ in used)

    def open(self, item: Input, files: ExitStack, selection: Selection) -> OpenInput:
        own = {name: getattr(item, name) for name in ("series", "position", "band_files", "may_have_sidecars")}
        selection = changed(selection, options=changed(selection.options, **own))
        path = item.url or item.set_name or (item.title if item.series else item.path)
        uses_card = None if self.shares_calls else partial(uses_first_card, self.backend, self.device or 0)
        return OpenInput(path, selection, self.spec, files, uses_card)

    def frames(self, item: Input, files: ExitStack) -> Iterator[Work]:
        """Yield the selected frames of an input, which can be read until `files` is closed."""
        if item.fault:
            raise InputError(item.fault)
        selection = self._selection_for(item)
        opened = self.open(item, files, selection)
        reader = opened.reader
        stamp = None
        sources = None if item.is_stream else opened.files
        if sources:
            stamp = stamp_of(sources, self._choices, item.case and (item.case.label, item.case.layer))
        files_digest = cache(partial(digest_of_files, sources))
        share = 1 / (len(reader.wanted()) * self.passes or 1) if reader.frame_count else 0.0
        for subject in opened:
            image, title = subject.image, item.title
            if reader.many_frames:
                title += f", frame {image.metadata.frame}"
            if self.passes > 1 and image.channels:
                title += f", band {image.channels[0]}"
            own_stamp = stamp and f"{stamp} {image.metadata.frame}"
            spec = spec_for(self.spec, image)
            yield Work(item, subject, spec, title, reader.many_frames, share, own_stamp, files_digest, files)

    @cached_property
    def _choices(self) -> str:
        """All that a frame's pixels depend on, beside its files and its number."""
        return ascii((self.reading(frames=None, times=None).selection, self.spec))

    def _selection_for(self, item: Input) -> Selection:
        if not (self.selection.masks or self.selection.labels):
            return self.selection
        masks = tuple(self._own_file(item, each) for each in self.selection.masks)
        labels = self.selection.labels and self._own_file(item, self.selection.labels)
        if item.case and labels:
            case = item.case
            labels = replace(labels, source=case.labels, layer=case.layer)
            if case.label:
                labels = replace(labels, keep=(case.label,), label_is_of_first_layer=isinstance(case.label, int))
        return replace(self.selection, masks=masks, labels=labels)

    def _own_file(self, item: Input, overlay: OverlaySource) -> OverlaySource:
        """In a folder, find the file of the input's name, or else the one that differs in extension or letter case."""
        if isinstance(overlay.source, Path) and overlay.source in item.overlays:
            return replace(overlay, source=item.overlays[overlay.source])
        if not (isinstance(overlay.source, Path) and is_folder(overlay.source)):
            return overlay
        path = overlay.source / item.relative
        if path.is_file():
            return replace(overlay, source=path)
        if path.parent not in self._listings:
            self._listings[path.parent] = defaultdict(list)
            for each in sorted(path.parent.glob("*")):
                self._listings[path.parent][comparable(stem_of(each))].append(each)
        named = [each for each in self._listings[path.parent][comparable(item.stem)] if each.is_file()]
        found = [*filter(is_image, named)] or [*filter(is_polygons, named)]  # a .json beside an image is its metadata
        if len(found) > 1:
            raise InputError(f"its mask could be {' or '.join(map(str, found))}; name the right one {path.name}")
        if not found and item.position:  # one file can serve all its series
            whole = replace(item, relative=item.relative.with_name(item.path.name), position=None)
            return self._own_file(whole, overlay)
        if not found:
            raise InputError(f"it has no mask: there is no {path}, with this or another extension")
        return replace(overlay, source=found[0])


def read_setup(
    say: Say,
    for_table: bool = False,
    /,
    *,
    config: str | os.PathLike[str] | None = None,
    levels_from: Any = None,
    backend: str = "auto",
    device: int | None = None,
    threads: int | None = None,
    max_memory: int | str = DEFAULT_BUDGET,
    **keywords: Any,
) -> Setup:
    """Check the keywords of a command."""
    check_device_and_threads(device, threads)
    chosen = {name: keywords.pop(name) for name in SELECTION_KEYWORDS if name in keywords and name != "window"}
    if for_table:
        chosen["window"] = take_window(keywords, config, chosen.get("labels"))
    selection = select(**with_configured_label(config, chosen, chosen.get("mask"), chosen.get("labels")))
    settings = {name: parse_setting(name, value) for name, value in keywords.items()}
    try:
        spec, levels = spec_and_levels(config, settings, levels_from, for_table, say)
    except InputError as error:  # a wrong call, and no fault of each input
        is_table = Path(str(levels_from)).suffix.lower() in (".csv", ".tsv")
        remedy = "; for a table's levels, give its lo and hi as --value-range LO:HI" if is_table else ""
        raise ValueError(f"--levels-from {error}{remedy}") from error
    setup = Setup(spec, selection, as_choice("backend", backend, BACKENDS), device, threads, parse_bytes(max_memory))
    if levels:
        if levels_from is None:
            raise ValueError("value_range with a range for each plane is not allowed in a batch: give levels_from")
        return replace(setup, spec=levels.in_spec(spec), levels=replace(levels, argument="--levels-from"))
    return setup


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@lru_cache(maxsize=4)  # a batch can hold both planes and volumes, and responses have a Spec of their own
def _start(spec: Spec, backend: str, device: int, threads: int | None) -> Engine:
    engine = Engine(spec, backend, device, threads)
    turns = 1 if threads else 2  # with two, one frame's copies and set-up hide behind the other's kernels
    if not (spec.all_windows or engine.backend.name == "cuda"):  # a small table keeps only one thread busy
        turns = threads or usable_cores()
    engine.turns = threading.Semaphore(turns)
    return engine
