"""The task of `texturegpu run`: store each frame's maps, unless an earlier run has."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from texturegpu.errors import InputError, WrongArgument
from texturegpu.io.store.atomic import OutputExists
from texturegpu.io.store.reading import is_own_output, read_header, read_values
from texturegpu.io.store.writing import OME_SUFFIX, SUFFIXES, check_disk, output_files
from texturegpu.luma import Luma
from texturegpu.maps import header_of, save_maps
from texturegpu.plan import maps_of
from texturegpu.preview import middle_slice, save_preview, stride, thinned_image
from texturegpu.quantize import Survey, survey
from texturegpu.spec import Spec
from .discovery import comparable, real_path
from .frames import Frame
from .identity import Digest, has_stamp, put_stamp
from .naming import MARK, maps_path, suffix_of
from .pipeline import Outcome, Task
from .streaming import Stream, maps_shape

_REMEDY = "add --overwrite to replace it, or choose another --out"


@dataclass(frozen=True)
class StoreMaps(Task):
    folder: Path
    file_format: str | None = None
    compress: str | None = None
    preview: bool = False
    overwrite: bool = False
    protected: frozenset[str] = frozenset()  # from `inputs_named_like_outputs`

    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        assert frame.input.output is not None
        suffix = suffix_of(frame.plane, self.file_format)
        if self.compress and not suffix.endswith(".tif"):
            raise WrongArgument("compress", self.compress, f"its maps would be a {suffix}; add --format tif")
        path = maps_path(self.folder, frame.input.output, frame.plane.index if frame.numbered else None, suffix)
        self._refuse_foreign_files(path)
        digest = _vouched_digest(path, frame)
        outcome.skipped = digest is not None and self._is_done(path, digest)
        if not outcome.skipped:
            self._read_and_store(frame, stream, path, outcome)
        if self.preview and not _preview_path(path).exists():
            save_stored_preview(path, stream, _title(frame))

    def _read_and_store(self, frame: Frame, stream: Stream, path: Path, outcome: Outcome) -> None:
        if not (existed := path.exists()):  # now, since reading a large plane takes long
            check_disk(path, maps_shape(frame.plane, self.spec, at_least=True), self.compress)
        reading, is_large = Digest(frame.plane), self.is_large(frame)
        read = survey(self.spec, map(reading.add, stream.chunks())) if is_large else stream.read()
        if isinstance(read, Luma):
            reading.add((read.pixels, read.valid))
        digest = reading.text()
        outcome.skipped = existed and self._is_done(path, digest)
        if not outcome.skipped:
            origin = {"input": frame.input.relative.name, "frame": frame.plane.index, "sha256": digest}
            provenance = origin | {"compress": self.compress, "batch_levels": self.engine.quantizer is not None}
            how = {"compress": self.compress, "provenance": provenance, "overwrite": self.overwrite or existed}
            try:
                self._store(frame, stream, read, path, outcome, how)
            except OutputExists:  # another run came first
                if not self._is_done(path, digest):
                    raise
        put_stamp(path, frame.stamp, digest)

    def _store(self, frame: Frame, stream: Stream, read: Any, path: Path, outcome: Outcome, how: dict) -> None:
        """`read` is the frame's Luma, or only the survey of a large one."""
        preview, warn, quantizer = _preview_path(path), outcome.warnings.append, self.engine.quantizer
        others = {preview.with_suffix(suffix) for suffix in (*SUFFIXES.values(), OME_SUFFIX)} - {path}
        if preview.exists() and (self.preview or (is_own_output(preview) and not any(map(Path.exists, others)))):
            preview.unlink(missing_ok=True)  # it shows other maps
        with self.engine.turn() as engine:
            outcome.backend = engine.backend.name
            if isinstance(read, Survey):
                stream.save_maps(engine, path, quantizer=quantizer, found=read, warn=warn, **how)
                return
            maps = maps_of(engine, read, quantizer=quantizer, warn=warn)
        stream.check_spread(header_of(maps).quantizers[0], warn)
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

    def _is_done(self, path: Path, digest: str) -> bool:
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
                    "pixels, mask, --band or --luma" if self.spec.axes == 2 else "voxels, mask, --band or --spacing"
                )
                obstacle = (
                    f"{path} was made from another input ({source}, with other {changed}; or --nodata or --valid-range)"
                )
            elif self.engine.quantizer != (stored.quantizers[0] if stored.provenance.get("batch_levels") else None):
                obstacle = (
                    f"{path} was made with other equal levels (under --value-range batch, every input moves them)"
                )
            else:
                return stored.whole and not (self.overwrite and stored.provenance.get("compress") != self.compress)
        if self.overwrite:
            return False
        raise OutputExists(f"{obstacle}; {_REMEDY}")


def save_stored_preview(path: Path, stream: Stream, title: str = "") -> None:
    """The preview of the maps stored at `path` and of their input, in little memory however large they are."""
    header, shape, cell = read_header(path), stream.plane.shape[-2:], None
    if header.spec.axes == 2:
        image = thinned_image(stream.chunks(), shape)
    else:
        across, depths = (slice(None), slice(None)), range(stream.plane.shape[0])
        counted = [stream.mask is None or stream.mask.read_patch(slice(z, z + 1), *across)[0].any() for z in depths]
        cell, z = middle_slice(np.array(counted), header.spec)
        pixels, valid = stream.plane.read_patch(slice(z, z + 1), *across)
        image, title = thinned_image([(pixels[0], None if valid is None else valid[0])], shape), f"{title}, slice {z}"
    maps, header = read_values(path, stride(header.shape[-2:], len(header.names)), cell)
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
