"""TIFF, BigTIFF and GeoTIFF: which pages are frames, and what their samples mean."""

import json
import math
import re
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PHOTOMETRIC, TiffPage

from texturegpu.errors import CutShort, Remark, Unreadable
from texturegpu.image import Image
from texturegpu.image.geotiff import GEOTIFF_TAGS
from texturegpu.image.metadata import UPRIGHT, Metadata, Photometric, scale_of_depth
from texturegpu.image.stacking import stack_channels, stack_slices
from texturegpu.transforms.gray import Gray
from texturegpu.transforms.validity import masked
from .base import Reader
from .channels import select_channels, upright
from .samples import with_values
from .tiff_segments import JPEG_KINDS, image_of_page, is_misread
from .tiff_stacks import Hyperstack, hyperstack_of, series_of

_GEOSPATIAL_TAGS = {42112, 42113, *(code for code, _ in GEOTIFF_TAGS.values())}  # with GDAL's metadata and nodata
# Without one of these, the pixels or their place would be wrong.
_VITAL_TAGS = {254, 256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 284, 317, 320, 322, 323, 324, 325, 338, 339}
_VITAL_TAGS |= {347, 530, *_GEOSPATIAL_TAGS}
_MICROSCOPY = {"imagej", "ome", "lsm", "stk", "metaseries", "micromanager", "fluoview"}  # tifffile's flags
_VIEW = re.compile(r"(?i)(thumbnail|label|macro|map|overview)( image)?$")  # the name of a series


@dataclass(slots=True)
class _FrameAt:
    """Where a frame is. Pages are parsed again when they are read, so that a long stack takes little memory."""

    page: int
    offset: int = 0  # of its tags
    shape: tuple[int, int] = (0, 0)
    layer: int = 0  # of a page that holds a volume, or that stands for a whole stack
    mask_page: int | None = None
    slice_of: tuple[int, int] | None = None  # its slice and how many there are, where the frames are a stack's pages


class TiffReader(Reader):
    _stack: Hyperstack | None = None  # where the frames are its time points

    def read_header(self) -> None:
        # Under these flags tifffile would load every page at once, without its tags. Only its series need them.
        self._tiff = tifffile.TiffFile(
            self.file.stream, _multifile=False, is_lsm=False, is_ndpi=False, is_scanimage=False
        )
        del self._tiff.is_lsm, self._tiff.is_ndpi, self._tiff.is_scanimage
        self._parsing = threading.Lock()
        self._places: list[_FrameAt] = []
        self._remarks: list[Remark] = []
        self._find_frames()
        self.frame_count = len(self._places)
        self._is_microscopy = not self._page(0).flags.isdisjoint(_MICROSCOPY)
        asks_for_channel = self.options.channels and self._page(0).samplesperpixel == 1
        if self.options.volumes or (self._is_microscopy and asks_for_channel):
            self._take_time_points()
        elif self._is_microscopy and self.frame_count > 1 and not self.options.channels:
            with suppress(Exception):  # its pages are frames, whatever is wrong with its metadata
                self._number_slices()

    def _page(self, number: int) -> TiffPage:
        return self._tiff.pages[number].aspage()

    def _find_frames(self) -> None:
        try:
            for number, page in enumerate(self._whole_pages()):
                self._add_page(number, page)
        except (Unreadable, tifffile.TiffFileError) as fault:
            # In a GeoTIFF, the page that could not be read is more likely the last frame's mask than another frame.
            last = self._places[-1:]
            if last and last[0].mask_page is None and _is_geospatial(self._page(last[0].page)):
                self._places.pop()
            if not self._places:
                raise
            self.fault = Unreadable(f"it is truncated or damaged after {len(self._places)} frame(s): {fault}")
        if not self._places:
            if self._page(0).subifds:
                raise Unreadable("its pages are only previews, as in a camera's raw file; convert it to a plain TIFF")
            self._places = [_FrameAt(0)]  # an overview or a mask that was saved by itself
        elif len(self._places) == 1:
            self._add_unlisted_frames(self._places[0])
        elif len({place.shape for place in self._places}) > 1 and not self.fault:
            self._drop_other_views()

    def _whole_pages(self) -> Iterator[TiffPage]:
        """Yield tifffile's pages, and raise what it only logs: a tag or a link to a page that is cut off."""
        form, seen = self._tiff.tiff, set()
        vital = set(_VITAL_TAGS)
        if self.options.volumes or self.options.channels:
            vital.add(270)  # the description, which names the axes
        link = b""
        for page in (each.aspage() for each in self._tiff.pages):
            if page.offset in seen:  # tifffile misses long loops
                raise Unreadable("its pages link in a loop")
            seen.add(page.offset)
            (count,) = struct.unpack(form.tagnoformat, self.file.read(page.offset, form.tagnosize))
            entries = self.file.read(page.offset + form.tagnosize, count * form.tagsize + form.offsetsize)
            for code in np.ndarray(count, f"{form.byteorder}u2", entries, strides=form.tagsize).tolist():
                if code in vital and code not in page.tags:
                    raise Unreadable(f"it is truncated or damaged: the TIFF tag {code} cannot be read")
            yield page
            link = entries[count * form.tagsize :]
            if len(link) < form.offsetsize:
                break
        if link != bytes(form.offsetsize):
            raise CutShort("it ends before the tags of a page")

    def _add_page(self, number: int, page: TiffPage) -> None:
        shape = page.imagelength, page.imagewidth
        if page.subfiletype & FILETYPE.REDUCEDIMAGE:
            return
        if page.subfiletype & FILETYPE.MASK or page.photometric == PHOTOMETRIC.MASK:
            if self._places and self._places[-1].shape == shape:
                self._places[-1].mask_page = number
        elif page.imagedepth > self.file.size:
            raise Unreadable(f"its header claims {page.imagedepth:,} layers, more than it has bytes")
        else:
            self._places += [_FrameAt(number, page.offset, shape, layer) for layer in range(page.imagedepth)]

    def _add_unlisted_frames(self, place: _FrameAt) -> None:
        """ImageJ, MetaMorph and tifffile can store a stack as one page. Cut short, its series is that page alone."""
        page, declared = self._page(place.page), 1
        if page.is_imagej:
            declared = (self._tiff.imagej_metadata or {}).get("images", 1)
        elif page.is_stk:
            declared = (self._tiff.stk_metadata or {}).get("NumberPlanes", 1)
        elif page.is_shaped and '"truncated": true' in page.description:
            declared = math.prod(json.loads(page.description)["shape"]) // page.size
        if not (isinstance(declared, int) and declared > 1 and page.is_final):
            return
        start = page.dataoffsets[0]
        count = min(declared, (self.file.size - start) // page.nbytes)
        if count > 1 and not start < page.offset < start + count * page.nbytes:
            self._places = [replace(place, layer=layer) for layer in range(count)]
            self.fault = CutShort(f"it holds {count} whole frames of {declared}") if count < declared else None

    def _drop_other_views(self) -> None:
        """A slide's thumbnail, label and pyramid levels are often unmarked; tifffile knows each maker's way."""
        series = series_of(self._tiff)
        largest = max(each.keyframe.size for each in series)
        views = [each for each in series[1:] if _VIEW.match(each.name) and each.keyframe.size < largest]
        views += [level for each in series for level in each.levels[1:]]
        offsets = {page.offset for view in views for page in view.pages if page}
        kept = [place for place in self._places if place.offset not in offsets] or self._places
        count = len(self._places) - len(kept)
        if count and series[0].kind in ("shaped", "generic", "ome"):  # by sizes, or by names that users choose
            said = f"{count} of its pages are taken for pyramid levels or previews, and not for frames"
            self._remarks.append(Remark(said))
        self._places = kept

    def _hyperstack(self) -> Hyperstack | None:
        if self.fault:
            raise self.fault
        return hyperstack_of(self._tiff, [place.offset for place in self._places])

    def _number_slices(self) -> None:
        stack = self._hyperstack()
        if not stack:
            return
        _, channels, depth = stack.frames.shape
        self.has_depth = depth > 1
        if stack.frames.size == self.frame_count:
            for (_, _, z), number in np.ndenumerate(stack.frames):
                self._places[number].slice_of = z, depth
        if channels > 1:
            said = f"its pages are frames, with its {channels} channels mixed among them; band (--band) takes one"
            self._remarks.append(Remark(said))

    def _take_time_points(self) -> None:
        stack = self._hyperstack()
        if not stack:
            return
        if self.options.as_labels and not self.options.channels and stack.frames.shape[2] == 1:
            # Tools tag the pages of a plain stack of labels as channels.
            stack = replace(stack, frames=stack.frames.swapaxes(1, 2), names=())
        self.has_depth = stack.frames.shape[2] > 1
        if stack.frames.size < len(self._places):
            said = f"only its first image is read, which has {stack.frames.size} of its {len(self._places)} pages"
            self._remarks.append(Remark(said, "warning"))
        if self.has_depth and stack.unit and not stack.lengths[0][0]:
            said = f"it gives no spacing of its slices, so that is taken to be 1 {stack.unit}"
            self._remarks.append(Remark(said, "warning"))
        self._stack, self.frame_count = stack, len(stack.frames)
        self.gives_volumes = bool(self.has_depth or self.options.volumes)

    def georeferenced(self, frame: Image) -> Image:
        return frame  # each page has been, since GDAL opens them one by one

    def frame(self, index: int) -> Image:
        if not self._stack:
            return self._plane(index).described(slice_of=self._places[index].slice_of)
        channels = [self._channel(self._stack, frames) for frames in self._stack.frames[index].tolist()]
        image = channels[0]
        if len(channels) > 1:
            if image.channel_count > 1:  # each is in colour
                channels = [Gray(select_channels(each.described(name=self.name), ())) for each in channels]
            image = stack_channels(channels).described(channel_names=(), scalings=())
        if len(self._stack.names) == image.channel_count:
            return image.described(channel_names=tuple(self._stack.names))
        return image

    def _channel(self, stack: Hyperstack, frames: list[int]) -> Image:
        if not self.gives_volumes:
            return upright(self._plane(frames[0]))
        volume = stack_slices(len(frames), lambda z: upright(self._plane(frames[z])), geometry=stack.geometry())
        if self._plane(frames[0]).geometry:
            return volume.remarked("read as a volume, it has no georeference", "warning")
        return volume

    def _plane(self, number: int) -> Image:
        place = self._places[number]
        with self._parsing:
            page = self._page(place.page)
            # The bands of JPEG-compressed YCbCr are red, green and blue, as GDAL counts them.
            takes_y = page.photometric == PHOTOMETRIC.YCBCR and not self.options.channels
            image = image_of_page(self.file, page, place.layer, takes_y)
            image.metadata = self._metadata(page, takes_y)
            if image.dtype.kind in "bu":  # tifffile brings fields such as 5-6-5 to 8 bits
                image.full_scale = scale_of_depth(page.bitspersample if isinstance(page.bitspersample, int) else 8)
            is_whole_page = page.imagedepth == 1 and place.layer == 0
            if is_whole_page and (self.sidecars or _is_geospatial(page) or is_misread(page)):
                from .gdal import as_gdal_reads

                image = as_gdal_reads(image, page, self.path, self.sidecars)
            if place.mask_page is None:
                return image
            mask = image_of_page(self.file, self._page(place.mask_page))
        return masked(image, with_values(mask, bool, lambda samples: samples != 0))

    def _metadata(self, page: TiffPage, takes_y: bool) -> Metadata:
        about = Metadata(remarks=tuple(self._remarks), photometric=Photometric.GRAY, lossy=self._is_lossy(page))
        about = replace(about, orientation=page.tags.valueof("Orientation", UPRIGHT))
        extras = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
        alphas = [channel for channel, kind in extras if kind != EXTRASAMPLE.UNSPECIFIED]
        if alphas and alphas[0] > 0:
            about = replace(about, alpha=alphas[0])
        match page.tags.valueof("PhotometricInterpretation"):
            case PHOTOMETRIC.YCBCR if takes_y:
                return replace(about, photometric=Photometric.Y_FIRST)
            case PHOTOMETRIC.RGB:
                return replace(about, photometric=Photometric.RGB)
            case PHOTOMETRIC.SEPARATED if page.tags.valueof("InkSet", 1) == 1 and page.samplesperpixel >= 4:
                return replace(about, photometric=Photometric.CMYK)
            case PHOTOMETRIC.MINISWHITE if not self._is_microscopy:  # whose colours are for display only
                return replace(about, photometric=Photometric.MIN_IS_WHITE)
            case PHOTOMETRIC.PALETTE if not self._is_microscopy:
                return replace(about, photometric=Photometric.PALETTE, palette=_palette(page))
        return about

    def _is_lossy(self, page: TiffPage) -> bool | None:
        name = getattr(page.compression, "name", "")
        if name.startswith(("JPEGXL", "JPEGXR")):
            return None
        if page.compression != COMPRESSION.WEBP and "2000" not in name:
            return page.compression in JPEG_KINDS
        head = self.file.read(max(page.dataoffsets), min(max(page.databytecounts), 2**16))  # of one that is stored
        if page.compression == COMPRESSION.WEBP:
            return b"VP8L" not in head[:64]
        from .jpeg2000 import is_irreversible

        return is_irreversible(head)


def _is_geospatial(page: TiffPage) -> bool:
    return any(code in page.tags for code in _GEOSPATIAL_TAGS)


def _palette(page: TiffPage) -> np.ndarray | None:
    if page.colormap is None:
        return None
    colours = np.asarray(page.colormap).reshape(3, -1).T
    if colours.max() > 255:
        return (colours >> 8).astype(np.uint8)
    return colours.astype(np.uint8)  # some writers store only 8 bits
