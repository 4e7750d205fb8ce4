"""The task of `run`: store each frame's maps, unless an earlier run has."""

import math
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from texturegpu.engine.tiles import TiledImage, working_bytes
from texturegpu.errors import InputError, Remark, WrongArgument
from texturegpu.image import box_shape, whole_box
from texturegpu.quantize.fitting import Quantizers
from texturegpu.spec.bands import band_names
from texturegpu.writers.atomic import OutputExists, check_disk_space
from texturegpu.writers.base import MapFormat
from texturegpu.writers.header import Header
from texturegpu.writers.preview import middle_slice, save_preview, stride, thinned_image
from texturegpu.writers.stored import all_suffixes, format_named, is_own_output, read_header, read_values, tile_writer
from texturegpu.writers.version4 import UNRECORDED_SETTINGS
from .discovery import comparable, real_path
from .identity import InputCheck, has_stamp, put_stamp
from .levels import sample_values, start_sweep
from .naming import MARK, maps_path, suffix_for_channels
from .pipeline import Outcome, Task
from .setup import Work

_REMEDY = "add --overwrite to replace it, or choose another --out"


@dataclass(frozen=True)
class StoreMaps(Task):
    folder: Path
    file_format: str | None = None  # by default, a volume's maps keep its kind
    compress: str | None = None
    preview: bool = False
    overwrite: bool = False
    protected: frozenset[str] = frozenset()  # the inputs that an output could land on, as `comparable` gives them

    def do(self, work: Work, tiled: TiledImage, outcome: Outcome) -> None:
        image = work.subject.image
        name = self.file_format or (image.metadata.maps_format if work.spec.axes == 3 else "tif")
        form = format_named(name)(self.compress, working_bytes(self.setup.memory) // 2)
        path = self._path_for(work, form, outcome)
        self._refuse_foreign_files(form.files(path))
        self._store(work, tiled, path, form, outcome)
        if self.preview and not _preview_path(path).exists():
            _save_preview(path, work, tiled)

    def _path_for(self, work: Work, form: MapFormat, outcome: Outcome) -> Path:
        assert work.input.output is not None
        image, suffix = work.subject.image, form.suffix_for(work.spec.axes)
        if self.compress and not suffix.endswith(".tif"):
            raise WrongArgument("compress", self.compress, f"its maps would be a {suffix}; add --format tif")
        if work.spec.axes == 3 and image.channel_count > 1:
            raise InputError("the maps of a volume hold one of its channels; run once for each --band")
        named = partial(maps_path, self.folder, work.input.output, image.metadata.frame if work.numbered else None)
        plain = named(suffix)
        if not image.channels:
            return plain
        own_suffix = suffix_for_channels(image.channels, suffix)
        beside = named(own_suffix)
        if not os.path.lexists(beside):
            if not _holds_other_channels(plain, work):
                return plain
            if self.overwrite:
                outcome.warnings.append("--overwrite replaces its maps of other bands; without it, these go beside")
                return plain
        said = f"{work.input.title}: an earlier run stored other bands, so these are in *{MARK}{own_suffix}"
        outcome.remarks.append(Remark(said))
        return beside

    def _refuse_foreign_files(self, files: list[Path]) -> None:
        if self.preview:
            files = [*files, _preview_path(files[0])]
        for file in filter(os.path.lexists, files):
            if comparable(real_path(file)) in self.protected:
                raise OutputExists(f"its output would replace the input {file}; choose another --out")
            if not (self.overwrite or is_own_output(file)) and file.exists():
                raise OutputExists(f"{file} exists, and is damaged or is not texturegpu's; {_REMEDY}")

    def _stored_header(self, path: Path) -> Header | None:
        """Return that of the maps in the output's place; or None, if nothing is there that must be kept."""
        try:
            return read_header(path) if path.exists() else None
        except InputError as error:
            if self.overwrite:
                return None
            raise OutputExists(f"{error}; {_REMEDY}") from error

    def _store(self, work: Work, tiled: TiledImage, path: Path, form: MapFormat, outcome: Outcome) -> None:
        given = self.setup.given_levels(work.subject.image, outcome.warnings.append)
        stored = self._stored_header(path)
        is_stamped = stored and has_stamp(path, work.stamp, stored.provenance.get("sha256"))
        if stored and is_stamped and self._is_done(path, stored, work, given, is_same_input=True):
            outcome.skipped = True
            return
        image = work.subject.image
        check = InputCheck(work.subject, tiled, stored)
        samples = sample_values(tiled)
        if stored and self._is_done(path, stored, work, given, check.made_stored_maps()):
            outcome.skipped = True
            put_stamp(path, work.stamp, stored.provenance.get("sha256"))
            return
        fewest_bands = len(band_names(work.spec, 1 if work.spec.bin_width else work.spec.levels))
        least_bytes = 4 * image.channel_count * fewest_bands * math.prod(work.cells.shape)
        check_disk_space(path, int(least_bytes * form.disk_share))  # now, since reading a large image takes long
        sweep = start_sweep(self.setup, work, tiled, samples, given, outcome)
        provenance = {"input": work.input.relative.name, "frame": image.metadata.frame, "sha256": check.digest.text()}
        provenance |= {"compress": self.compress, "cog": self.file_format == "cog"}
        batch_shape = (image.channel_count,) if image.channel_count > 1 else ()
        header = replace(sweep.header(batch_shape), provenance=provenance)
        self._remove_outdated_preview(path)
        try:
            with tile_writer(path, header, form, overwrite=self.overwrite or stored is not None) as write:
                sweep.write(write, form.needs_whole_rows)
        except OutputExists:  # another run came first
            other = self._stored_header(path)
            is_same_input = other is not None and other.provenance.get("sha256") == provenance["sha256"]
            if not (other and self._is_done(path, other, work, given, is_same_input)):
                raise
        put_stamp(path, work.stamp, provenance["sha256"])

    def _remove_outdated_preview(self, path: Path) -> None:
        preview = _preview_path(path)
        if not preview.exists():
            return
        others = {preview.with_suffix(suffix) for suffix in (*all_suffixes(), ".ome.tif")} - {path}
        if self.preview or (is_own_output(preview) and not any(map(Path.exists, others))):
            preview.unlink(missing_ok=True)

    def _is_done(self, path: Path, stored: Header, work: Work, given: Quantizers | None, is_same_input: bool) -> bool:
        """Say whether these maps are stored there. If they are not, and what is there must be kept, raise why."""
        obstacle = _obstacle(stored, work, given, is_same_input)
        if obstacle and not self.overwrite:
            raise OutputExists(f"{path} was made {obstacle}; {_REMEDY}")
        if obstacle or not stored.is_whole:
            return False
        is_cog = self.file_format == "cog"
        was_cog = stored.provenance.get("cog", False)
        if not self.overwrite:
            return was_cog or not is_cog
        has_channels = stored.channels in (None, work.subject.image.channels)
        return has_channels and (stored.provenance.get("compress"), was_cog) == (self.compress, is_cog)


def _obstacle(stored: Header, work: Work, given: Quantizers | None, is_same_input: bool) -> str | None:
    """Say how the stored maps were made otherwise than this frame's would be, if they were."""
    was, now = stored.spec.to_dict(), work.spec.to_dict()
    unrecorded = UNRECORDED_SETTINGS if stored.old_record else ()
    changes = [f"{key} was {was[key]}, is {now[key]}" for key in now if was[key] != now[key] and key not in unrecorded]
    if changes:
        return f"from another Spec ({'; '.join(changes)})"
    if not is_same_input:
        causes = ", ".join(["pixels, place, mask, --band, --luma, --bounds", *unrecorded])
        return f"from another input ({stored.provenance.get('input', 'an array')}, with other {causes})"
    has_levels = not stored.levels_given
    if given:
        has_levels = stored.quantizers * len(given) == given * len(stored.quantizers)
    if not has_levels:
        kind = "equal levels" if work.spec.quantize == "equal" else "levels"
        return f"with other {kind} (--levels-from differs; or under --value-range batch, every input moves them)"
    return None


def _holds_other_channels(path: Path, work: Work) -> bool:
    """Say whether stored maps are of this input, and say that they are of other channels."""
    try:
        stored = read_header(path)
    except InputError:
        return False
    is_of_input = stored.provenance.get("input") == work.input.relative.name
    return is_of_input and stored.channels not in (None, work.subject.image.channels)


def _save_preview(path: Path, work: Work, tiled: TiledImage) -> None:
    """Draw the maps that are stored at a path beside their input, in little memory however large they are."""
    subject, header = work.subject, read_header(path)
    title, cell = str(work.input.relative), None
    if work.numbered:
        title += f", frame {subject.image.metadata.frame}"
    if header.spec.axes == 2:
        strips = (strip for _, strip in tiled.strips(range(1)))
    else:
        slices = [(slice(z, z + 1), *whole_box(subject.image.shape[1:])) for z in range(subject.image.shape[0])]
        counted = [subject.mask is None or subject.mask.as_mask().read(box).pixels.any() for box in slices]
        cell, z = middle_slice(np.array(counted), header.spec)
        strips = (subject.unmasked.read(box)[0, 0] for box in slices[z : z + 1])
        title += f", slice {z}"
    picture = thinned_image(strips, box_shape(tiled.area[-2:]))
    maps, header = read_values(path, stride(header.shape[-2:], len(header.flat_names)), cell)
    save_preview(_preview_path(path), maps, header, picture, title)


def _preview_path(maps: Path) -> Path:
    return maps.with_name(maps.name.replace(f"{MARK}.ome.tif", f"{MARK}.tif")).with_suffix(".png")
