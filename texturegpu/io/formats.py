"""Tell a file's format from its content, and open it with that format's reader."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from texturegpu.errors import WrongArgument
from texturegpu.luma import Luma
from .faults import Unreadable, reading
from .file import STANDARD_INPUT, InputFile
from .layouts import parse_raw
from .options import ReadOptions
from .plane import Plane
from .source import Source

_HEAD_BYTES = 512


@dataclass(frozen=True)
class _Format:
    name: str
    reader: str | None  # "module.Class" in readers/, imported on first use; None for a format that is refused
    signature: bytes  # a pattern for the file's first bytes
    extensions: str
    needs_extension: bool = False  # the signature is too weak to go by alone

    def matches(self, head: bytes, extension: str) -> bool:
        is_allowed = not self.needs_extension or extension in self.extensions.split()
        return is_allowed and re.match(self.signature, head, re.DOTALL) is not None


_Y4M = _Format("Y4M", "yuv.Y4mSource", rb"YUV4MPEG2", "y4m")
_RAW = _Format("raw video", "yuv.RawSource", rb"", "yuv nv12 nv21 p010 i420 yv12 gray", needs_extension=True)
_FORMATS = (
    _Format("PNG", "png.PngSource", rb"\x89PNG\r\n\x1a\n", "png apng"),
    _Format("JPEG", "jpeg.JpegSource", rb"\xff\xd8\xff", "jpg jpeg jpe jfif mpo"),
    _Format("TIFF", "tiff.TiffSource", rb"II[*+]\0|MM\0[*+]", "tif tiff btf tf8 gtiff"),
    _Format("BMP", "bmp.BmpSource", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", "bmp"),
    _Format("Netpbm", "netpbm.NetpbmSource", rb"P[1-6fF]\s*(#|\s\d+\s*(#|\s\d))|P7\r?\n", "pbm pgm ppm pnm pam pfm"),
    _Format("JPEG 2000", "jpeg2000.Jpeg2000Source", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", "jp2 j2k j2c jpc jpf jpx"),
    _Format(".npy", "npy.NpySource", rb"\x93NUMPY", "npy"),
    _Y4M,
    _Format("GIF", "pictures.GifSource", rb"GIF8[79]a", "gif"),
    _Format("WebP", "pictures.PictureSource", rb"RIFF....WEBP", "webp"),
    _Format("AVIF", "pictures.AvifSource", rb"....ftyp(avi[fs]|m[is]f1.{4,24}avi[fs])", "avif"),
    _Format("QOI", "pictures.PictureSource", rb"qoif.{8}[\3\4]", "qoi"),
    _Format("TGA", "pictures.PictureSource", rb".[\0\1][\1\2\3\x09\x0a\x0b]", "tga", needs_extension=True),
    _Format("PCX", "pictures.PictureSource", rb"\x0a[\0\2\3\5]", "pcx", needs_extension=True),
    _Format("HEIF", None, rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", "heic heif"),
    _Format("JPEG XL", None, rb"\0\0\0\x0cJXL ", "jxl"),
    _Format("JPEG XL", None, rb"\xff\x0a", "jxl", needs_extension=True),
    _Format("OpenEXR", None, rb"v/1\x01", "exr"),
    _Format("DICOM", None, rb".{128}DICM", "dcm"),
    _Format(
        "video",
        "video.VideoSource",
        rb"....ftyp(?!M4[ABP] )|\x1a\x45\xdf\xa3|RIFF....AVI |\0\0\x01\xba|FLV\x01|DKIF\0|nut/multimedia",
        "mp4 m4v mov mkv webm avi mpg mpeg flv ivf nut",
    ),
    _Format(
        "video",
        "video.VideoSource",
        rb"(....)?G.{187,191}G|....(moov|mdat|wide|free)|OggS|\x30\x26\xb2\x75|\x06\x0e\x2b\x34|\0\0\0?\x01",
        "ts mts m2ts mov mp4 ogv wmv mxf m2v h264 264 h265 265 hevc",
        needs_extension=True,
    ),
    _RAW,
)
# A file so named is an input even if it is damaged, so that it fails by name rather than being passed over.
_IMAGE_EXTENSIONS = {name for each in _FORMATS if not each.needs_extension for name in each.extensions.split()}
_RAW_EXTENSIONS = {*_RAW.extensions.split(), "raw", "bin", "y"}
_SIDECAR_EXTENSIONS = {"ovr", "msk"}  # GDAL's overviews and masks, which are TIFFs


def open_source(path: str | os.PathLike, options: ReadOptions | None = None) -> Source:
    """Open a file, or "-" for standard input. All that goes wrong, now or later, is an `InputError` that names it."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise WrongArgument("path", path, "give the path of a file")
    name, options = os.fsdecode(path), options or ReadOptions()
    with reading("standard input" if name == STANDARD_INPUT else name), ExitStack() as on_failure:
        file = InputFile(name)
        on_failure.callback(file.close)
        module, reader = _reader_of(file, options).split(".")
        source = getattr(import_module(f"{__package__}.readers.{module}"), reader)(file, options)
        on_failure.pop_all()
        return source


def _reader_of(file: InputFile, options: ReadOptions) -> str:
    extension = _extension(file.name)
    if file.is_pipe:
        found: _Format | None = _RAW if options.raw else _Y4M
    elif file.size == 0:
        raise Unreadable("the file is empty")
    else:
        found = _identify(file.read(0, _HEAD_BYTES), extension)
    # Raw samples can look like any short signature.
    if options.raw and found is not _Y4M and (found is None or extension in _RAW_EXTENSIONS):
        found = _RAW
    if found is None:
        hint = "; if it is raw video, give its layout with raw (--raw)" * (extension not in _IMAGE_EXTENSIONS)
        raise Unreadable(f"its content is not an image or video of a known format{hint}")
    if found.reader is None:
        raise Unreadable(f"{found.name} is not supported; convert it to TIFF or PNG")
    return found.reader


def _identify(head: bytes, extension: str) -> _Format | None:
    return next((each for each in _FORMATS if each.matches(head, extension)), None)


def _extension(path: str | os.PathLike) -> str:
    return Path(path).suffix[1:].lower()


def is_image(path: str | os.PathLike, options: ReadOptions | None = None) -> bool:
    """Whether a file found in a folder is an input. With `options.raw`, files named like raw video are."""
    file, extension = Path(path), _extension(path)
    is_named_so = extension in _IMAGE_EXTENSIONS or bool(options and options.raw and extension in _RAW_EXTENSIONS)
    try:
        if extension in _SIDECAR_EXTENSIONS or (file.exists() and not file.is_file()):  # a pipe would block
            return False
        with file.open("rb") as stream:
            return is_named_so or _identify(stream.read(_HEAD_BYTES), extension) is not None
    except OSError:
        return is_named_so


def read_luma(path: str | os.PathLike, band: int | None = None, *, raw: str | None = None, luma: str = "bt601") -> Luma:
    """Read an image, or the first frame of a video or stack, as one plane of luma.

    Parameters
    ----------
    path : str or path
        The file, whose format is told from its content; or "-" for Y4M or raw video on standard input.
    band : int, optional
        The band or colour channel to take, counted from 1. A file with several bands that are not colour needs it.
    raw : str, optional
        The layout of raw video, such as "3840x2160:yuv420p10le".
    luma : {"bt601", "bt709"}
        The weights of red, green and blue, for files that store no Y plane.

    Returns
    -------
    Luma
        `.pixels`, with their stored values and type, and `.valid`, which is None where all pixels are.

    Raises
    ------
    InputError
        If the file cannot be read. The message names the file and the cause.
    """
    (first,) = read_frames(path, band, frames=slice(1), raw=raw, luma=luma)
    return first


def read_frames(
    path: str | os.PathLike,
    band: int | None = None,
    *,
    frames: slice | None = None,
    raw: str | None = None,
    luma: str = "bt601",
) -> Iterator[Luma]:
    """Read the frames of a video, an animation or a stack, one at a time. A still image has one frame.

    Parameters
    ----------
    path, band, raw, luma
        As for `read_luma`.
    frames : slice, optional
        The frames to take, counted from 0.

    Returns
    -------
    iterator of Luma

    Raises
    ------
    InputError
        While iterating, if the file cannot be read. A file that is cut short first gives its whole frames.
    """
    options = ReadOptions(band, None if raw is None else parse_raw(raw), luma, frames)  # checked at the call

    def each_frame() -> Iterator[Luma]:
        with open_source(path, options) as source:
            yield from map(Plane.read, source)

    return each_frame()
