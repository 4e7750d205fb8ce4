"""TIFF, BigTIFF and GeoTIFF: which pages are frames, and what their samples mean."""

import math
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PHOTOMETRIC, TiffPage

from texturegpu.errors import Remark
from texturegpu.io.channels import Channels, Model, scale_of_depth
from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.georeference import GEOTIFF_TAGS, georeference_of
from texturegpu.io.raster import UPRIGHT, GdalRole, StoredFrame
from texturegpu.io.source import Source
from .hyperstack import stack_of
from .tiff_segments import JPEG_KINDS, TiffRaster

_PHOTOMETRIC, _DESCRIPTION, _ORIENTATION, _INK_SET = 262, 270, 274, 332
_GDAL_TAGS = _METADATA, _NODATA = 42112, 42113
# tifffile skips a tag that it cannot read. Without one of these, the pixels or their place would be wrong.
_VITAL_TAGS = {254, 256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 284, 317, 320, 322, 323, 324, 325, 338, 339}
_VITAL_TAGS |= {347, 530, *_GDAL_TAGS, *(code for code, _ in GEOTIFF_TAGS.values())}
_MAYBE_LOSSY = COMPRESSION.JPEGXL, COMPRESSION.JPEGXL_DNG, COMPRESSION.JPEGXR, COMPRESSION.JPEGXR_NDPI
_JPEG_2000 = (
    COMPRESSION.JPEG2000,
    COMPRESSION.JPEG_2000_LOSSY,
    COMPRESSION.APERIO_JP2000_YCBC,
    COMPRESSION.APERIO_JP2000_RGB,
)
_MICROSCOPY = {"imagej", "ome", "lsm", "stk", "metaseries", "micromanager", "fluoview"}  # tifffile's flags
_VIEW = re.compile(r"(?i)(thumbnail|label|macro|map|overview)( image)?$")  # the name of a series
_MODELS: dict[int, Model] = {
    PHOTOMETRIC.MINISWHITE: Model.MIN_IS_WHITE,
    PHOTOMETRIC.RGB: Model.RGB,
    PHOTOMETRIC.PALETTE: Model.PALETTE,
    PHOTOMETRIC.SEPARATED: Model.CMYK,
}


@dataclass(slots=True)
class _FrameAt:
    """Where a frame is. Pages are parsed again when they are read, so that a long stack takes little memory."""

    page: int
    offset: int = 0  # of its tags
    shape: tuple[int, int] = (0, 0)
    layer: int = 0  # of a page that holds a volume
    shift: int = 0  # bytes after the page's own samples, in a stack that has one page for all its frames
    mask_page: int | None = None


class TiffSource(Source):
    def _open(self) -> None:
        # The flags turn off short cuts that give pages without their tags.
        self._tiff = tifffile.TiffFile(self.file.stream, is_lsm=False, is_ndpi=False, is_scanimage=False)
        self._places: list[_FrameAt] = []
        self._remarks: tuple[Remark, ...] = ()
        try:
            self._find_frames()
        except (Unreadable, tifffile.TiffFileError) as fault:
            if self._places and self._may_have_lost_mask(self._places[-1]):
                self._places.pop()
            if not self._places:
                raise
            self._break = Unreadable(f"after {len(self._places)} frame(s): {fault}")
        if not self._places:
            if self._tiff.pages.first.subifds:
                raise Unreadable("its pages are only previews, as in a camera's raw file; convert it to a plain TIFF")
            self._places = [_FrameAt(0)]  # an overview or a mask that was saved by itself
        elif len(self._places) == 1:
            self._find_unlisted_frames(self._page(self._places[0].page))
        elif len({place.shape for place in self._places}) > 1 and not self._break:
            self._drop_other_views()
        self.frame_count = len(self._places)
        self._colours_are_for_display = not self._page(0).flags.isdisjoint(_MICROSCOPY)
        asks_for_channel = self.options.band is not None and self._page(0).samplesperpixel == 1
        if self.options.volumes or (self._colours_are_for_display and asks_for_channel):
            self._find_stack()
        elif self._colours_are_for_display and len(self._places) > 1 and self.options.band is None:
            with suppress(Exception):  # its pages are frames, whatever is wrong with its metadata
                self._find_stack()

    def _find_stack(self) -> None:
        if self._break:
            raise self._break
        self.file.stream.seek(0)
        with tifffile.TiffFile(self.file.stream, _multifile=False) as tiff:
            self.stack = stack_of(tiff, [place.offset for place in self._places])
        channels = self.stack.pages.shape[1] if self.stack else 1
        if channels > 1 and self.options.band is None:
            said = f"its pages are frames, with its {channels} channels mixed among them; band (--band) takes one"
            self._remarks += (Remark(said),)

    def _drop_other_views(self) -> None:
        """A slide's thumbnail, label and pyramid levels are often unmarked; tifffile knows each maker's way."""
        self.file.stream.seek(0)
        with tifffile.TiffFile(self.file.stream, _multifile=False) as tiff:
            largest = max(each.keyframe.size for each in tiff.series)
            named = [each for each in tiff.series[1:] if _VIEW.match(each.name) and each.keyframe.size < largest]
            views = named + [level for each in tiff.series for level in each.levels[1:]]
            offsets = {page.offset for view in views for page in view.pages if page}
            is_guess = tiff.series[0].kind in ("shaped", "generic", "ome")  # by sizes, or by names that users choose
        kept = [place for place in self._places if place.offset not in offsets] or self._places
        if is_guess and (count := len(self._places) - len(kept)):
            self._remarks = (
                Remark(f"{count} of its pages are taken for pyramid levels or previews, and not for frames"),
            )
        self._places = kept

    def _may_have_lost_mask(self, place: _FrameAt) -> bool:
        """In a GeoTIFF, the page that could not be read is more likely this frame's mask than another frame."""
        return place.mask_page is None and georeference_of(self._page(place.page)) is not None

    def _find_frames(self) -> None:
        shape = None
        for number, page in self._pages():
            if page.subfiletype & FILETYPE.REDUCEDIMAGE:
                continue
            if not (page.subfiletype & FILETYPE.MASK or page.photometric == PHOTOMETRIC.MASK):
                if page.imagedepth > self.file.size:
                    raise Unreadable(f"its header claims {page.imagedepth:,} layers, more than it has bytes")
                shape = page.imagelength, page.imagewidth
                self._places += [_FrameAt(number, page.offset, shape, layer) for layer in range(page.imagedepth)]
            elif shape == (page.imagelength, page.imagewidth):
                self._places[-1].mask_page = number

    def _pages(self) -> Iterator[tuple[int, TiffPage]]:
        """Each page. The chain is followed here too, since tifffile only logs a break in it and misses long loops."""
        form, seen = self._tiff.tiff, set[int]()
        vital = _VITAL_TAGS | {_DESCRIPTION} if self.options.volumes or self.options.band else _VITAL_TAGS  # its axes
        link = form.offsetsize  # the header's link to the first page lies as far in as it is long
        while offset := self._unpack(form.offsetformat, link):
            if offset in seen:
                return
            count = self._unpack(form.tagnoformat, offset)
            link = offset + form.tagnosize + count * form.tagsize
            if link > self.file.size:
                raise CutShort("it ends within the tags of a page")
            page = self._page(len(seen))
            entries = self.file.read(offset + form.tagnosize, count * form.tagsize)
            codes = np.frombuffer(entries, f"{form.byteorder}u2")[:: form.tagsize // 2].tolist()
            if lost := [code for code in codes if code in vital and code not in page.tags]:
                raise Unreadable(f"it is truncated or damaged: the TIFF tag {lost[0]} cannot be read")
            yield len(seen), page
            seen.add(offset)
        if not seen:
            raise Unreadable("it is a TIFF without pages")

    def _unpack(self, form: str, offset: int) -> int:
        if offset + struct.calcsize(form) > self.file.size:
            raise CutShort("it ends before the tags of a page")
        return struct.unpack(form, self.file.read(offset, struct.calcsize(form)))[0]

    def _page(self, number: int) -> TiffPage:
        return self._tiff.pages[number].aspage()

    def _find_unlisted_frames(self, page: TiffPage) -> None:
        """ImageJ, MetaMorph and tifffile can store a stack as one page, with the other frames right after its own."""
        declared = 1
        if page.is_imagej:
            declared = (self._tiff.imagej_metadata or {}).get("images", 1)
        elif page.is_stk:
            declared = (self._tiff.stk_metadata or {}).get("NumberPlanes", 1)
        elif page.is_shaped and '"truncated": true' in page.description:
            declared = math.prod((self._tiff.shaped_metadata or [{}])[0]["shape"]) // page.size
        if not (isinstance(declared, int) and declared > 1 and page.is_final):
            return
        count = min(declared, (self.file.size - page.dataoffsets[0]) // page.nbytes)
        if count > 1 and not page.dataoffsets[0] < page.offset < page.dataoffsets[0] + count * page.nbytes:
            self._places = [_FrameAt(self._places[0].page, shift=index * page.nbytes) for index in range(count)]
            self._break = CutShort(f"it holds {count} whole frames of {declared}") if count < declared else None

    def _frame(self, index: int) -> StoredFrame:
        place = self._places[index]
        page = self._page(place.page)
        # The bands of JPEG-compressed YCbCr are red, green and blue, as GDAL counts them.
        takes_y = page.photometric == PHOTOMETRIC.YCBCR and self.options.band is None
        raster = TiffRaster(self.file, page, place.layer, place.shift, takes_y, _nodata(page) or 0)
        georeference = georeference_of(page)
        # A georeference places the pixels as they are stored, so turning them would move them on the ground.
        orientation = UPRIGHT if georeference else page.tags.valueof(_ORIENTATION, UPRIGHT)
        channels = _channels(page, raster.dtype, takes_y, self._colours_are_for_display)
        channels = replace(channels, lossy=self._is_lossy(page))
        role = _gdal_role(page, place.page, bool(georeference)) if page.imagedepth == 1 and not place.shift else None
        frame = StoredFrame(raster, channels, orientation, georeference, gdal=role, remarks=self._remarks)
        if place.mask_page is None:
            return frame
        mask = TiffRaster(self.file, self._page(place.mask_page))
        return replace(frame, validity=lambda rows, columns, _: mask.read(rows, columns, [0])[..., 0] != 0)

    def _is_lossy(self, page: TiffPage) -> bool | None:
        if page.compression in _MAYBE_LOSSY:
            return None
        if page.compression not in (COMPRESSION.WEBP, *_JPEG_2000):
            return page.compression in JPEG_KINDS
        from .jpeg2000 import is_irreversible

        head = self.file.read(max(page.dataoffsets), min(max(page.databytecounts), 2**16))  # of one that is stored
        return b"VP8L" not in head[:64] if page.compression == COMPRESSION.WEBP else is_irreversible(head)


def _gdal_role(page: TiffPage, number: int, is_placed: bool) -> GdalRole:
    # tifffile drops the NaNs of LERC, and takes any three bands under JPEG for colour.
    is_bands = page.photometric == PHOTOMETRIC.MINISBLACK and page.samplesperpixel > 1
    is_misread = page.compression == COMPRESSION.LERC or (page.compression in JPEG_KINDS and is_bands)
    is_geospatial = is_placed or is_misread or any(code in page.tags for code in _GDAL_TAGS)
    decodes = page.photometric <= PHOTOMETRIC.PALETTE or page.compression in JPEG_KINDS  # others it would turn to RGB
    has_more_nodata = "NODATA_VALUES" in str(page.tags.valueof(_METADATA))
    return GdalRole(is_geospatial, decodes, page.offset if number else None, is_misread, _nodata(page), has_more_nodata)


def _nodata(page: TiffPage) -> float | None:
    """The value of the nodata tag, if the samples can hold it."""
    try:
        value, dtype = float(str(page.tags.valueof(_NODATA)).replace(",", ".")), np.dtype(page.dtype)
    except ValueError:
        return None
    if dtype.kind in "iu":
        limits = np.iinfo(dtype.name)
        return int(value) if value.is_integer() and limits.min <= value <= limits.max else None
    limit = float(np.finfo(dtype).max) if dtype.kind == "f" else 1
    if math.isclose(abs(value), limit, rel_tol=1e-5):  # as in "-3.40282e+38"
        return math.copysign(limit, value)
    return None if limit < abs(value) < math.inf else value


def _channels(page: TiffPage, dtype: np.dtype, takes_y: bool, for_display: bool) -> Channels:
    count, extras, bits = page.samplesperpixel, page.extrasamples, page.bitspersample
    model = _MODELS.get(page.photometric, Model.GRAY) if _PHOTOMETRIC in page.tags else Model.GRAY
    if for_display and model in (Model.PALETTE, Model.MIN_IS_WHITE):
        model = Model.GRAY
    if model is Model.CMYK and (page.tags.valueof(_INK_SET, 1) != 1 or count < 4):
        model = Model.GRAY  # other inks are bands
    alphas = [place for place, kind in enumerate(extras, count - len(extras)) if kind != EXTRASAMPLE.UNSPECIFIED]
    alpha = alphas[0] if alphas and alphas[0] > 0 else None
    depth = 8 if isinstance(bits, tuple) else bits  # tifffile brings fields such as 5-6-5 to 8 bits
    full_scale = scale_of_depth(depth) if dtype.kind in "bu" else None
    palette = _palette(page) if model is Model.PALETTE else None
    return Channels(Model.Y_FIRST if takes_y else model, count, alpha, full_scale, palette)


def _palette(page: TiffPage) -> np.ndarray | None:
    if page.colormap is None:
        return None
    colours = np.asarray(page.colormap).reshape(3, -1).T
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)  # some writers store only 8 bits
