"""Where each input's maps go. No two inputs get one place, and an input keeps the place that an earlier run gave it."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path, PurePath

from texturegpu.engine.tiles import Budget
from texturegpu.errors import InputError
from texturegpu.image import Channel
from texturegpu.inputs.selection import Selection
from texturegpu.spec.bands import channel_prefix
from texturegpu.writers.header import Header
from texturegpu.writers.stored import format_named, read_header
from .discovery import Input, comparable
from .identity import InputCheck
from .setup import Setup

MARK = ".texture"
_LONGEST_NAME = 255 - len(f"{MARK}.json")  # bytes
_LONGEST_TAG = 40
_STEM, _FULL_NAME, _UNDER_ITS_FOLDER, _WITH_HASH = range(4)  # the forms of a name, plainest first


def possible_suffixes(file_format: str | None) -> list[str]:
    suffixes: list[str] = []
    for name, axes in product([file_format] if file_format else ["tif", "nifti", "nrrd"], (2, 3)):
        with suppress(ValueError):  # it holds no volumes
            suffixes.append(format_named(name)().suffix_for(axes))
    return list(dict.fromkeys(suffixes))


def maps_path(folder: Path, place: PurePath, frame: int | None, suffix: str) -> Path:
    """Return the file of a still image's maps, or of one frame's."""
    base = folder / place if frame is None else folder / place / f"{frame:06d}"
    return base.with_name(f"{base.name}{MARK}{suffix}")


def suffix_for_channels(channels: Sequence[Channel], suffix: str) -> str:
    """Return one such as .b3.tif, for maps that stand beside those of other channels. No plain name ends so."""
    tag = "-".join(re.sub(r"\W", "_", channel_prefix(channel)[:-1]) for channel in channels)
    if len(tag) > _LONGEST_TAG or f".{tag.lower()}" in (MARK, ".ome"):
        tag = f"bands-{hashlib.sha256(ascii(channels).encode()).hexdigest()[:8]}"
    return f".{tag}{suffix}"


def frame_beyond(item: Input, count: int, folder: Path, suffixes: Sequence[str]) -> Path | None:
    """Return the maps that an earlier run stored of the frame after the input's `count` numbered ones, if any."""
    assert item.output is not None
    for path in (maps_path(folder, item.output, count, suffix) for suffix in suffixes):
        with suppress(OSError, InputError):
            if path.is_file() and read_header(path).provenance.get("input") == item.relative.name:
                return path
    return None


def name_outputs(inputs: Sequence[Input], folder: Path, suffixes: Sequence[str], setup: Setup) -> list[Input]:
    """Give each input its `output`. Inputs that would collide move on to longer forms of their names."""
    claims = [_Claim(item, folder, suffixes, setup) for item in inputs if not item.fault]
    numbered = {comparable(item.relative.parent) for item in inputs if re.fullmatch("[0-9]{6,}", item.relative.stem)}
    _settle(claims, numbered)
    for claim in claims:  # an earlier run may have had rivals that are gone now
        claim.form = claim.longest_held() or claim.form
    _settle(claims, numbered)
    places = {claim.input: claim.place(claim.form) for claim in claims}
    return [replace(item, output=places.get(item)) for item in inputs]


@dataclass
class _Claim:
    input: Input
    folder: Path
    suffixes: Sequence[str]
    setup: Setup
    form: int = _STEM
    _found: dict[int, dict[bool, Header]] = field(default_factory=dict)

    def place(self, form: int) -> PurePath:
        relative = self.input.relative
        if form == _STEM and self._stem.strip("."):
            return relative.with_name(self._stem)
        if form <= _FULL_NAME:
            return relative
        if form == _UNDER_ITS_FOLDER:
            return self._absolute.parents[len(relative.parts) - 1].name / relative
        tag = hashlib.sha256(os.fsencode(f"{self._absolute}/{form}")).hexdigest()[:8]
        return relative.with_name(f"{relative.name[:50]}.{tag}")

    @cached_property
    def _absolute(self) -> Path:
        return Path(os.path.normpath(self.input.path.absolute()))

    @cached_property
    def _stem(self) -> str:
        """The maps of a volume have .ome in their own suffix; those of planes keep it in their name."""
        stem = self.input.relative.stem
        return stem if stem.lower().endswith(".ome") and not self._kind[1] else self.input.stem

    @property
    def numbered(self) -> bool:
        """Whether its maps go in a folder of frames."""
        return self._kind[0]

    @cached_property
    def _kind(self) -> tuple[bool, bool]:
        """Whether it has many frames, and volumes. This opens the file, so it is asked only where it matters."""
        if self.input.is_stream:
            return True, False
        try:
            with ExitStack() as files:
                reader = self.setup.open(self.input, files, Selection(self.setup.selection.options)).reader
                return reader.many_frames, reader.gives_volumes
        except (InputError, ImportError):  # which its turn in the batch will report
            return False, False

    def _stored(self, form: int) -> dict[bool, Header]:
        """Return the header of any maps that are stored at a place, by whether they are numbered."""
        if form not in self._found:
            found = self._found[form] = {}
            place = self.place(form)
            for suffix in self.suffixes:
                with suppress(OSError, InputError):
                    still = maps_path(self.folder, place, None, suffix)
                    if still.is_file():
                        found.setdefault(False, read_header(still))
                with suppress(OSError, InputError, StopIteration):
                    found.setdefault(True, read_header(next((self.folder / place).glob(f"[0-9]*{MARK}{suffix}"))))
        return self._found[form]

    def holds(self, form: int) -> bool:
        """Say whether an earlier run stored the maps of a file of this name there."""
        return any(each.provenance.get("input") == self.input.relative.name for each in self._stored(form).values())

    def longest_held(self) -> int | None:
        """Return the longest form beyond its present one under which an earlier run stored its maps."""
        return next(filter(self.holds, range(_WITH_HASH, self.form, -1)), None)

    def made_what_it_holds(self) -> bool:
        """Compare the pixels, which alone tell files of one name apart: an output names no folder."""
        if self.input.is_stream:
            return False
        with suppress(KeyError, ValueError, TypeError, ImportError), ExitStack() as files:
            stored = self._stored(self.form)[self.numbered]
            frame = stored.provenance["frame"]
            work = next(self.setup.reading(frames=slice(frame, frame + 1), times=None).frames(self.input, files))
            return InputCheck(work.subject, work.tiled(Budget()), stored).made_stored_maps()
        return False

    def is_blocked(self, numbered_folders: set[str]) -> bool:
        """Say whether the name is too long or another's, or its folder would be a file or hold others' numbers."""
        place = self.place(self.form)
        if len(os.fsencode(place.name)) > _LONGEST_NAME:
            return True
        for is_numbered, stored in self._stored(self.form).items():
            if stored.provenance.get("input") not in (None, self.input.relative.name) and self.numbered == is_numbered:
                return True
        is_file = os.path.isfile(self.folder / place)  # noqa: PTH113  # Path.is_file raises where it may not look
        return (is_file or comparable(place) in numbered_folders) and self.numbered


def _settle(claims: list[_Claim], numbered_folders: set[str]) -> None:
    while True:
        moving = [claim for claim in claims if claim.is_blocked(numbered_folders)] or _losers(claims)
        if not moving:
            return
        for claim in moving:
            claim.form += 1


def _losers(claims: list[_Claim]) -> list[_Claim]:
    """Return those that must give up a place that several want."""
    wanted = defaultdict(list)
    for claim in claims:
        wanted[comparable(claim.place(claim.form))].append(claim)
    losers = []
    for group in (group for group in wanted.values() if len(group) > 1):
        for rivals in [each for each in group if each.numbered], [each for each in group if not each.numbered]:
            holders = [each for each in rivals if each.holds(each.form) and not each.longest_held()]
            if len(holders) > 1:
                holders = [each for each in holders if each.made_what_it_holds()][:1]
            if holders:
                for loser in (each for each in rivals if each is not holders[0]):
                    if loser.input.relative == holders[0].input.relative:  # which its extension would not tell apart
                        loser.form = max(loser.form, _FULL_NAME)
                    losers.append(loser)
            elif len(rivals) > 1:
                plainest = min(each.form for each in rivals)
                losers += [each for each in rivals if each.form == plainest]
    return losers
