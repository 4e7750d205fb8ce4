"""Where each input's maps go. No two inputs get one place, and an input keeps the place that an earlier run gave it."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from texturegpu.errors import InputError
from texturegpu.io.plane import Plane
from texturegpu.io.store.header import band_prefix
from texturegpu.io.store.reading import read_header
from texturegpu.io.store.writing import OME_SUFFIX, SUFFIXES
from texturegpu.io.volume import Volume
from .discovery import Input, comparable, real_path
from .frames import Reader
from .identity import Digest, digest_of_bands
from .streaming import Stream

MARK = ".texture"
_LONGEST_NAME = 255 - len(f"{MARK}.json")  # bytes
_LONGEST_TAG = 40
_STEM, _FULL_NAME, _UNDER_ITS_FOLDER, _WITH_HASH = range(4)  # the forms of a name, plainest first


def suffix_of(plane: Plane | Volume, file_format: str | None) -> str:
    """Unless a format is asked for, a volume's maps keep its kind."""
    if not isinstance(plane, Volume):
        return SUFFIXES[file_format or "tif"]
    suffix = SUFFIXES[file_format or plane.stack.format]
    return OME_SUFFIX if suffix == ".tif" else suffix


def possible_suffixes(file_format: str | None) -> list[str]:
    names = [file_format] if file_format else ["tif", "nifti", "nrrd"]
    return [SUFFIXES[name] for name in names] + [OME_SUFFIX] * ("tif" in names)


def maps_path(folder: Path, place: PurePath, frame: int | None, suffix: str) -> Path:
    """The file of a still image's maps, or of one frame's."""
    base = folder / place if frame is None else folder / place / f"{frame:06d}"
    return base.with_name(f"{base.name}{MARK}{suffix}")


def suffix_for_bands(bands: Sequence[int | str], suffix: str) -> str:
    """Such as .b3.tif, for maps that stand beside those of other bands. No input's plain name ends so."""
    tag = "-".join(re.sub(r"\W", "_", band_prefix(band)[:-1]) for band in bands)
    if len(tag) > _LONGEST_TAG or f".{tag.lower()}" in (MARK, ".ome"):
        tag = f"bands-{hashlib.sha256(ascii(bands).encode()).hexdigest()[:8]}"
    return f".{tag}{suffix}"


def frame_beyond(item: Input, count: int, folder: Path, file_format: str | None) -> Path | None:
    """The maps that an earlier run stored of the frame after the input's `count` numbered ones, if there are any."""
    assert item.output is not None
    for path in (maps_path(folder, item.output, count, suffix) for suffix in possible_suffixes(file_format)):
        with suppress(OSError, InputError):
            if path.is_file() and read_header(path).provenance.get("input") == item.relative.name:
                return path
    return None


def name_outputs(inputs: Sequence[Input], folder: Path, file_format: str | None, reader: Reader) -> list[Input]:
    """The inputs, each with its `output`. Inputs that would collide move on to longer forms of their names."""
    claims = [_Claim(item, folder, possible_suffixes(file_format), reader) for item in inputs if not item.fault]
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
    suffixes: list[str]
    reader: Reader
    form: int = _STEM
    _found: dict[int, dict[bool, Any]] = field(default_factory=dict)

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
            with self.reader.open(self.input) as source:
                return source.many_frames, source.gives_volumes
        except (InputError, ImportError):  # which its turn in the batch will report
            return False, False

    def _origins(self, form: int) -> dict[bool, Any]:
        """What the maps that are stored at a place were made from, by whether they are numbered."""
        if form not in self._found:
            self._found[form], place = {}, self.place(form)
            for suffix in self.suffixes:
                with suppress(OSError, InputError):
                    if (still := maps_path(self.folder, place, None, suffix)).is_file():
                        self._found[form].setdefault(False, read_header(still).provenance)
                with suppress(OSError, InputError, StopIteration):
                    any_frame = next((self.folder / place).glob(f"[0-9]*{MARK}{suffix}"))
                    self._found[form].setdefault(True, read_header(any_frame).provenance)
        return self._found[form]

    def holds(self, form: int) -> bool:
        """Whether an earlier run stored the maps of a file of this name there."""
        return any(origin.get("input") == self.input.relative.name for origin in self._origins(form).values())

    def longest_held(self) -> int | None:
        """The longest form beyond its present one under which an earlier run stored its maps."""
        return next(filter(self.holds, range(_WITH_HASH, self.form, -1)), None)

    def made_what_it_holds(self) -> bool:
        """Of several files of one name, only the pixels can tell: an output names no folder."""
        if self.input.is_stream:
            return False
        with suppress(KeyError, ValueError, TypeError, ImportError), ExitStack() as files:
            origin = self._origins(self.form)[self.numbered]
            options = replace(self.reader.options, frames=slice(origin["frame"], origin["frame"] + 1), times=None)
            frame = next(replace(self.reader, options=options).frames(self.input, files))
            digests = [Digest(plane, frame.part) for plane in frame.planes]
            for plane, digest in zip(frame.planes, digests, strict=True):
                for strip in Stream(plane, frame.mask, part=frame.part).chunks():
                    digest.add(strip)
            return digest_of_bands(digests) == origin["sha256"]
        return False

    def is_blocked(self, numbered_folders: set[str]) -> bool:
        """Whether the name is too long or is another input's, or its folder would be a file or hold others' numbers."""
        place = self.place(self.form)
        if len(os.fsencode(place.name)) > _LONGEST_NAME:
            return True
        for is_numbered, origin in self._origins(self.form).items():
            if origin.get("input") not in (None, self.input.relative.name) and self.numbered == is_numbered:
                return True
        is_file = os.path.isfile(self.folder / place)  # noqa: PTH113  # Path.is_file raises where it may not look
        return (is_file or comparable(place) in numbered_folders) and self.numbered


def _settle(claims: list[_Claim], numbered_folders: set[str]) -> None:
    while moving := [claim for claim in claims if claim.is_blocked(numbered_folders)] or _losers(claims):
        for claim in moving:
            claim.form += 1


def _losers(claims: list[_Claim]) -> list[_Claim]:
    """Those that must give up a place that several want."""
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


def inputs_named_like_outputs(paths: Sequence[Path]) -> frozenset[str]:
    """The inputs that an output could land on, in the form that `comparable` gives."""
    return frozenset(comparable(path) for path in map(real_path, paths) if f"{MARK}." in path.name.lower())
