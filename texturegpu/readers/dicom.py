"""DICOM: a series, or a scan of many frames, as a volume; a film as frames; and a lone image as a plane."""

from pathlib import Path

import numpy as np

from texturegpu.errors import Remark, Unreadable, listed
from texturegpu.image import Image
from texturegpu.image.metadata import scale_of_depth, usual_colours
from texturegpu.image.stacking import slice_of, stack_slices
from .base import Reader
from .dicom_file import DicomFile
from .samples import decoded_image, with_values

_SCANS = ("CT", "MR", "PT", "NM", "RTDOSE", "OPT")  # modalities whose frames in one file are slices, and not a film
_PREAMBLE = 132  # bytes, with the signature
_SAME_PLACE = 1e-3  # mm
_EVEN = 0.1  # of the spacing: scanners round positions


class DicomReader(Reader):
    def read_header(self) -> None:
        self.files = list(self.options.series or [self.path])
        parsed = getattr(self.options.series, "headers", {})
        files = [parsed.get(path) or DicomFile(path) for path in self.files]
        for file in files:
            if file.fault:
                raise file.fault
        # One image can have been copied under two names.
        files = list({(file.instance_uid, file.number, file.frames[0].position): file for file in files}.values())
        self._take_planes(files)
        self._remarks: list[Remark] = []
        self._volumes = np.arange(len(self._frames))[None]  # the plane at each time point and slice
        self._geometry = self._frames[0].geometry()
        is_scan = len(self._frames) > 1 and files[0].modality in _SCANS
        if len(files) > 1:
            self._warn_of_empty_files(self.files)
        if len(files) > 1 or (is_scan and files[0].places_each_frame):
            self._sort_by_position()
        elif is_scan:
            self._warn("its frames are taken for evenly spaced slices, in their stored order")
        self.frame_count = len(self._frames)
        if len(files) > 1 or is_scan or (self.frame_count == 1 and self.options.volumes):
            self.gives_volumes = self.has_depth = True
            self.frame_count = len(self._volumes)

    def _take_planes(self, files: list[DicomFile]) -> None:
        first = files[0]
        if first.modality == "SEG":
            raise Unreadable("it is a DICOM segmentation, which is not read; convert it to NRRD or NIfTI")
        for file in files:
            if (file.shape, file.channel_count) != (first.shape, first.channel_count):
                raise Unreadable(f"its slices {first.path.name} and {file.path.name} differ in size")
        self._planes = [(file, index) for file in files for index in range(len(file.frames))]
        self._frames = [frame for file in files for frame in file.frames]
        self._dtype = np.result_type(*{file.rescaled_type() for file in files})
        is_as_stored = self._dtype.kind == "u" and all(frame.rescale == (1, 0) for frame in self._frames)
        self._full_scale = None
        if is_as_stored and first.channel_count == 1 and all(file.bits == first.bits for file in files):
            self._full_scale = scale_of_depth(first.bits)
        self._kept = self._stored(first) if len(first.frames) > 1 else None  # a file of many frames is decoded once

    def frame(self, index: int) -> Image:
        if not self.gives_volumes:  # a lone image keeps its place, by which its mask is laid
            return self._plane(index).changed(geometry=None if self.many_frames else self._geometry)
        planes = self._volumes[index].tolist()
        volume = stack_slices(len(planes), lambda z: self._plane(planes[z]), geometry=self._geometry)
        return volume.described(remarks=tuple(self._remarks), maps_format="nifti")

    def _stored(self, file: DicomFile) -> Image:
        about = {"channel_count": file.channel_count, "metadata": usual_colours(file.channel_count)}
        return decoded_image(file.shape, file.dtype, file.decode, full_scale=self._full_scale, **about)

    def _plane(self, number: int) -> Image:
        file, index = self._planes[number]
        stored = slice_of(self._kept or self._stored(file), index).changed(block_shape=file.shape[1:])
        slope, intercept = self._frames[number].rescale
        if (slope, intercept) == (1, 0):
            return with_values(stored, self._dtype, np.copy)
        return with_values(stored, self._dtype, lambda values: values * slope + intercept)

    def _warn(self, text: str, kind: str = "warning") -> None:
        self._remarks.append(Remark(text, kind))

    def _warn_of_empty_files(self, paths: list[Path]) -> None:
        """A copy that broke off leaves a file too short to say whose it is. At either end, no gap shows it."""
        suffixes = {path.suffix.strip("0123456789") for path in paths}
        alike = (each for each in paths[0].parent.glob("[!.]*") if each.suffix.strip("0123456789") in suffixes)
        short = sorted(each.name for each in alike if each.is_file() and each.stat().st_size < _PREAMBLE)
        if short:
            self._warn(f"it may lack slices, since these files beside it are all but empty: {listed(short)}")

    def _sort_by_position(self) -> None:
        """Order the slices along their normal. Where each position has several, those are time points."""
        first = self._frames[0]
        is_same_spacing = np.allclose([frame.spacing[:2] for frame in self._frames], first.spacing[:2], rtol=1e-4)
        if not (is_same_spacing and all(map(first.is_parallel_to, self._frames))):
            raise Unreadable("its frames differ in orientation or pixel spacing, so they make no volume")
        normal = first.direction[:, 2]
        points = np.array([frame.position for frame in self._frames])
        order = np.argsort(points @ normal, kind="stable")
        places = np.split(order, np.flatnonzero(np.diff(points[order] @ normal) > _SAME_PLACE) + 1)
        fewest, most = min(map(len, places)), max(map(len, places))
        if fewest < most:
            raise Unreadable(f"slices are missing or repeated: its positions have from {fewest} to {most} images each")
        if most > 1:
            self._warn(f"each position has {most} images, which are frames in the order of their numbers", "note")
        numbers = [(file.number or 0, index) for file, index in self._planes]
        self._volumes = np.array([sorted(place, key=numbers.__getitem__) for place in places]).T
        if len(places) > 1:
            step = _even_step(points[self._volumes[0]], normal)
            spacing = float(np.linalg.norm(step))
            direction = first.direction.copy()
            if np.linalg.norm(np.cross(step, normal)) * len(places) > min(first.spacing[:2]) / 2:
                direction[:, 2] = step / spacing
                self._warn("its gantry was tilted, so its grid is sheared, which ITK's viewers ignore")
            lowest = self._frames[self._volumes[0, 0]]
            self._geometry = lowest._replace(spacing=(*first.spacing[:2], spacing), direction=direction).geometry()


def _even_step(points: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return the step from each slice's position to the next one's."""
    step = (points[-1] - points[0]) / (len(points) - 1)
    strays = np.linalg.norm(points - points[0] - np.outer(np.arange(len(points)), step), axis=1)
    if strays.max() <= _EVEN * np.linalg.norm(step):
        return step
    along = points @ normal
    gaps = np.diff(along)
    widest = gaps.argmax()
    where = f"{gaps[widest]:.4g} mm lie between those at {along[widest]:.6g} and {along[widest + 1]:.6g} mm"
    raise Unreadable(f"a slice is missing or out of place: {where}, and {gaps.min():.4g} mm between others")
