"""The task of `texturegpu run`: store each frame's maps, unless an earlier run has."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from texturegpu.errors import InputError, Remark, WrongArgument
from texturegpu.io.store.atomic import OutputExists
from texturegpu.io.store.header import Header
from texturegpu.io.store.reading import is_own_output, read_header, read_values
from texturegpu.io.store.writing import OME_SUFFIX, SUFFIXES, check_disk, output_files
from texturegpu.luma import Luma
from texturegpu.maps import header_of, save_maps
from texturegpu.plan import maps_of
from texturegpu.preview import middle_slice, save_preview, stride, thinned_image
from texturegpu.quantize import Quantizer, Survey, survey
from texturegpu.spec import Spec
from .budget import maps_shape, working_bytes
from .discovery import comparable, real_path
from .frames import Frame
from .identity import Digest, digest_of_bands, has_stamp, put_stamp
from .naming import MARK, maps_path, suffix_for_bands, suffix_of
from .pipeline import Outcome, Task
from .streaming import Stream, save_streams

_REMEDY = "add --overwrite to replace it, or choose another --out"
_Given = tuple[Quantizer, ...] | None  # for each band of a frame


@dataclass(frozen=True)
class StoreMaps(Task):
    folder: Path
    file_format: str | None = None
    compress: str | None = None
    preview: bool = False
    overwrite: bool = False
    protected: frozenset[str] = frozenset()  # from `inputs_named_like_outputs`

    joins_bands = True

    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        path, given = self._path_for(frame, outcome), self.engine.quantizers_for(frame, outcome.warnings.append)
        self._refuse_foreign_files(path)
        digest = _vouched_digest(path, frame)
        outcome.skipped = digest is not None and self._is_done(path, frame, digest, given)
        if not outcome.skipped:
            self._read_and_store(frame, stream, path, given, outcome)
        if self.preview and not _preview_path(path).exists():
            save_stored_preview(path, stream, _title(frame))

    def _path_for(self, frame: Frame, outcome: Outcome) -> Path:
        assert frame.input.output is not None
        suffix = suffix_of(frame.plane, self.file_format)
        if self.compress and not suffix.endswith(".tif"):
            raise WrongArgument("compress", self.compress, f"its maps would be a {suffix}; add --format tif")
        if self.spec.axes == 3 and self._is_cog:
            raise WrongArgument("format", "cog", "it is a volume, and a cloud-optimised GeoTIFF holds planes")
        if self.spec.axes == 3 and len(frame.planes) > 1:
            raise InputError("the maps of a volume hold one of its channels; run once for each --band")
        named = partial(maps_path, self.folder, frame.input.output, frame.plane.index if frame.numbered else None)
        plain = named(suffix)
        if not frame.bands:
            return plain
        own_suffix = suffix_for_bands(frame.bands, suffix)
        beside = named(own_suffix)
        is_beside = os.path.lexists(beside)
        if not is_beside and _bands_in(plain, frame) in (None, frame.bands):
            return plain
        if not is_beside and self.overwrite:
            outcome.warnings.append("--overwrite replaces its maps of other bands; without it, these go beside them")
            return plain
        said = f"{frame.input.title}: an earlier run stored other bands, so these are in *{MARK}{own_suffix}"
        outcome.remarks.append(Remark(said))
        return beside

    @property
    def _is_cog(self) -> bool:
        return self.file_format == "cog"

    def _read_and_store(self, frame: Frame, stream: Stream, path: Path, given: _Given, outcome: Outcome) -> None:
        if not (existed := path.exists()):  # now, since reading a large plane takes long
            shape = len(frame.planes), *maps_shape(frame.plane, self.spec, frame.part, at_least=True)
            check_disk(path, shape, self.compress, self._is_cog)
        streams = stream.for_bands(frame.planes, frame.bands)
        digests = [Digest(plane, frame.part) for plane in frame.planes]
        read: Luma | list[Survey]
        if self.goes_in_tiles(frame):
            each_band = zip(streams, digests, given or [None] * len(streams), strict=True)
            read = [survey(self.spec, map(digest.add, own.chunks()), levels) for own, digest, levels in each_band]
        else:
            read = replace(stream.read(), bands=frame.bands or None)
            digests[0].add((read.pixels, read.valid))
        digest = digest_of_bands(digests)
        outcome.skipped = existed and self._is_done(path, frame, digest, given)
        if not outcome.skipped:
            origin = {"input": frame.input.relative.name, "frame": frame.plane.index, "sha256": digest}
            provenance = origin | {"compress": self.compress} | ({"cog": True} if self._is_cog else {})
            how = {
                "compress": self.compress,
                "provenance": provenance,
                "overwrite": self.overwrite or existed,
                "cog": self._is_cog,
                "memory": working_bytes(self.memory) // 2,
            }
            try:
                self._store(frame, streams, read, given, path, outcome, how)
            except OutputExists:  # another run came first
                if not self._is_done(path, frame, digest, given):
                    raise
        put_stamp(path, frame.stamp, digest)

    def _store(
        self, frame: Frame, streams: list[Stream], read: Any, given: _Given, path: Path, outcome: Outcome, how: dict
    ) -> None:
        """`read` is the frame's Luma, or only the survey of each band of one that goes in tiles."""
        preview, warn = _preview_path(path), outcome.warnings.append
        others = {preview.with_suffix(suffix) for suffix in (*SUFFIXES.values(), OME_SUFFIX)} - {path}
        if preview.exists() and (self.preview or (is_own_output(preview) and not any(map(Path.exists, others)))):
            preview.unlink(missing_ok=True)  # it shows other maps
        with self.engine.turn() as engine:
            outcome.backend = engine.backend.name
            if not isinstance(read, Luma):
                bands = frame.bands or None
                save_streams(streams, engine, path, warn=warn, given=given, surveys=read, input_bands=bands, **how)
                return
            maps = maps_of(engine, read, quantizer=given[0] if given else None, warn=warn)
        streams[0].check_spread(header_of(maps).quantizers[0], warn)
        save_maps(maps, path, **how)
        if self.preview and self.spec.axes == 2:
            image = thinned_image([(read.pixels, read.valid)], frame.plane.shape)
            save_preview(preview, maps.array, header_of(maps), image, _title(frame))

    def _refuse_foreign_files(self, path: Path) -> None:
        for file in filter(os.path.lexists, [*output_files(path), *([_preview_path(path)] if self.preview else [])]):
            if comparable(real_path(file)) in self.protected:
                raise OutputExists(f"its output would replace the input {file}; choose another --out")
            if not (self.overwrite or is_own_output(file)) and file.exists():
                raise OutputExists(f"{file} exists, and is damaged or is not texturegpu's; {_REMEDY}")

    def _is_done(self, path: Path, frame: Frame, digest: str, given: _Given) -> bool:
        """True if these maps are stored there, and False if what is there can be replaced. Else this says why not."""
        try:
            stored = read_header(path)
        except InputError as error:
            obstacle = str(error)
        else:
            if stored.spec != self.spec:
                obstacle = f"{path} was made from another Spec ({_differences(stored.spec, self.spec)})"
            elif stored.provenance.get("sha256") != digest:
                source = stored.provenance.get("input", "an array")
                changed = (
                    "pixels, place, mask, --band or --luma"
                    if self.spec.axes == 2
                    else "voxels, mask, --band or --spacing"
                )
                flags = "--nodata or --valid-range" + " or --bounds" * (self.spec.axes == 2)
                obstacle = f"{path} was made from another input ({source}, with other {changed}; or {flags})"
            elif not _has_levels(stored, given):
                kind = "equal levels" if self.spec.quantize == "equal" else "levels"
                causes = "--levels-from differs; or under --value-range batch, every input moves them"
                obstacle = f"{path} was made with other {kind} ({causes})"
            else:
                was_cog = stored.provenance.get("cog", False)
                is_as_asked = (stored.provenance.get("compress"), was_cog) == (self.compress, self._is_cog)
                is_as_asked &= stored.input_bands in (None, frame.bands)
                return stored.whole and (is_as_asked if self.overwrite else was_cog or not self._is_cog)
        if self.overwrite:
            return False
        raise OutputExists(f"{obstacle}; {_REMEDY}")


def _has_levels(stored: Header, given: _Given) -> bool:
    if given is None:
        return not (stored.levels_given or stored.provenance.get("batch_levels"))  # as older outputs say it
    return stored.quantizers * (len(given) // len(stored.quantizers)) == given


def _bands_in(path: Path, frame: Frame) -> tuple[int | str, ...] | None:
    """The input bands of stored maps, if those are of this input and say so."""
    try:
        stored = read_header(path)
    except InputError:
        return None
    return stored.input_bands if stored.provenance.get("input") == frame.input.relative.name else None


def save_stored_preview(path: Path, stream: Stream, title: str = "") -> None:
    """The preview of the maps stored at `path` and of their input, in little memory however large they are."""
    header, shape, cell = read_header(path), stream.shape[-2:], None
    if header.spec.axes == 2:
        image = thinned_image(stream.chunks(), shape)
    else:
        across, depths = (slice(None), slice(None)), range(stream.plane.shape[0])
        counted = [stream.mask is None or stream.mask.read_patch(slice(z, z + 1), *across)[0].any() for z in depths]
        cell, z = middle_slice(np.array(counted), header.spec)
        pixels, valid = stream.plane.read_patch(slice(z, z + 1), *across)
        image, title = thinned_image([(pixels[0], None if valid is None else valid[0])], shape), f"{title}, slice {z}"
    maps, header = read_values(path, stride(header.shape[-2:], len(header.flat_names)), cell)
    save_preview(_preview_path(path), maps, header, image, title)


def _vouched_digest(path: Path, frame: Frame) -> str | None:
    """The frame's digest, where stored maps show that its files have not changed since they were last read."""
    try:
        digest = str(read_header(path).provenance.get("sha256")) if frame.stamp else None
    except InputError:
        return None
    return digest if digest and has_stamp(path, frame.stamp, digest) else None


def _differences(stored: Spec, wanted: Spec) -> str:
    now = wanted.to_dict()
    return "; ".join(f"{name} was {was}, is {now[name]}" for name, was in stored.to_dict().items() if was != now[name])


def _preview_path(maps: Path) -> Path:
    return maps.with_name(maps.name.replace(MARK + OME_SUFFIX, f"{MARK}.tif")).with_suffix(".png")


def _title(frame: Frame) -> str:
    return f"{frame.input.relative}, frame {frame.plane.index}" if frame.numbered else str(frame.input.relative)
