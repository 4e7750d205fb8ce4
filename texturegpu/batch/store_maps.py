"""The task of `texturegpu run`: store each frame's maps, unless an earlier run has."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from texturegpu.batch.discovery import comparable, real_path
from texturegpu.batch.frames import Frame
from texturegpu.batch.naming import maps_path
from texturegpu.batch.pipeline import Outcome, Task
from texturegpu.errors import InputError
from texturegpu.io import Plane
from texturegpu.io.source import Region
from texturegpu.io.store import OutputExists, check_room, is_own_output, output_files, read_header, save_maps
from texturegpu.luma import Luma
from texturegpu.preview import save_preview, save_stored_preview
from texturegpu.spec import Spec
from texturegpu.streaming import Stream

_REMEDY = "add --overwrite to replace it, or choose another --out"


@dataclass(frozen=True)
class StoreMaps(Task):
    folder: Path
    suffix: str = ".tif"
    compress: str | None = None
    preview: bool = False
    overwrite: bool = False
    protected: frozenset[str] = frozenset()  # from `inputs_named_like_outputs`

    def do(self, frame: Frame, stream: Stream, outcome: Outcome) -> None:
        assert frame.input.output is not None
        path = maps_path(self.folder, frame.input.output, frame.plane.index if frame.numbered else None, self.suffix)
        self._refuse_foreign_files(path)
        if not (existed := path.exists()):  # now, since reading a large plane takes long
            check_room(path, self.maps_shape(frame, levels=1), self.compress)
        luma = None if self.is_large(frame) else frame.read()
        digest = _digest(frame.plane, stream.chunks() if luma is None else [(luma.pixels, luma.valid)])
        outcome.skipped = existed and self._is_done(path, digest)
        if not outcome.skipped:
            try:
                self._store(frame, stream, luma, path, digest, self.overwrite or existed, outcome)
            except OutputExists:  # another run came first
                if not self._is_done(path, digest):
                    raise
        if self.preview and not _preview_path(path).exists():
            save_stored_preview(_preview_path(path), path, stream, title=_title(frame))

    def _store(
        self, frame: Frame, stream: Stream, luma: Luma | None, path: Path, digest: str, replace: bool, outcome: Outcome
    ) -> None:
        preview = _preview_path(path)
        other_format = path.with_suffix(".npy" if self.suffix == ".tif" else ".tif")
        if preview.exists() and (self.preview or (is_own_output(preview) and not other_format.exists())):
            preview.unlink(missing_ok=True)  # it shows other maps
        origin = {"input": frame.input.relative.name, "frame": frame.plane.index, "sha256": digest}
        provenance = origin | {"compress": self.compress}
        how: dict[str, Any] = {"compress": self.compress, "provenance": provenance, "overwrite": replace}
        with self.engine.turn() as engine:
            outcome.backend = engine.backend_name
            if luma is None:
                stream.save_maps(engine, path, warn=outcome.warnings.append, **how)
                return
            maps = engine.maps(luma, warn=outcome.warnings.append)
        save_maps(maps, path, **how)
        if self.preview:
            save_preview(preview, maps, luma, title=_title(frame))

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
                obstacle = f"{path} was made from another input (the file has changed, or its mask, --band or --luma)"
            else:
                return stored.whole and not (self.overwrite and stored.provenance.get("compress") != self.compress)
        if self.overwrite:
            return False
        raise OutputExists(f"{obstacle}; {_REMEDY}")


def _digest(plane: Plane, strips: Iterable[Region]) -> str:
    """Of all that the maps depend on besides the Spec, however the plane is cut into strips.

    A file's size and date would not do: they change when it is copied, need not when it is edited, and a pipe has none.
    """
    about = plane.shape, plane.dtype.name, plane.full_scale, plane.georeference
    values, validity = hashlib.sha256(ascii(about).encode()), hashlib.sha256()
    for pixels, valid in strips:
        values.update(np.ascontiguousarray(pixels).data)
        validity.update(np.packbits(np.ones(pixels.shape, bool) if valid is None else valid, axis=1).tobytes())
    values.update(validity.digest())
    return values.hexdigest()


def _differences(stored: Spec, wanted: Spec) -> str:
    now = wanted.to_dict()
    return "; ".join(f"{name} was {was}, is {now[name]}" for name, was in stored.to_dict().items() if was != now[name])


def _preview_path(maps: Path) -> Path:
    return maps.with_suffix(".png")


def _title(frame: Frame) -> str:
    return f"{frame.input.relative}, frame {frame.plane.index}" if frame.numbered else str(frame.input.relative)
