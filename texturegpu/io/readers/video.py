"""MP4, Matroska and other video containers, through PyAV: the decoded Y plane, with no trip through RGB."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from texturegpu.errors import Remark, import_extra
from texturegpu.io.channels import Channels, limited_black, scale_of_depth
from texturegpu.io.faults import CutShort, Unreadable
from texturegpu.io.file import InputFile
from texturegpu.io.raster import UPRIGHT, DecodedRaster, StoredFrame
from texturegpu.io.source import NO_TIMES
from . import transport
from .timed import TimedSource
from .timeline import Clock, Jump, Timeline

# Playlists and the like are left out, so that a file cannot make FFmpeg open other files or addresses.
_DEMUXERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,ivf,ogg,asf,nut,mxf,h264,hevc"
# The signs of a display matrix's first two columns, and the EXIF orientation that does the same
_ORIENTATIONS = {(-1, 0, 0, 1): 2, (-1, 0, 0, -1): 3, (1, 0, 0, -1): 4}
_ORIENTATIONS |= {(0, 1, 1, 0): 5, (0, 1, -1, 0): 6, (0, -1, -1, 0): 7, (0, -1, 1, 0): 8}
_LOSSLESS = ("rawvideo", "ffv1", "png", "huffyuv", "ffvhuff", "utvideo", "qtrle", "magicyuv")
_FLAGS_DAMAGE = ("h264", "mpeg1video", "mpeg2video", "mpeg4")  # the decoders that say when a frame lacks data
_IS_FULL_RANGE = {1: False, 2: True}  # by FFmpeg's AVColorRange
_PROBED_FRAMES = 4


class VideoSource(TimedSource):
    _jump: Jump | None = None  # to the first frame that is wanted

    def _open(self) -> None:
        av = import_extra("av", "video", "compressed video")
        self._lacks_end = _declared_size(self.file) > self.file.size
        try:
            self._container = av.open(self.file.stream, "r", container_options={"format_whitelist": _DEMUXERS})
        except av.FFmpegError as error:
            if self._lacks_end:
                raise CutShort("the index of its frames is lost") from error
            raise Unreadable(f"it is damaged, truncated or no video ({error.strerror})") from error
        videos = [
            each for each in self._container.streams.video if not each.disposition.attached_pic & each.disposition
        ]
        if not videos:
            self._container.close()
            raise Unreadable("it holds no video")
        self._stream, self.frame_count = videos[0], None
        self._is_transport, codec = self._container.format.name == "mpegts", self._stream.codec_context
        if self._container.format.name in ("mpegts", "mpeg", "mpegvideo", "h264"):
            codec.thread_count = 1  # with threads, the decoder does not flag a frame that a cut has left unfinished
        self._remarks: list[Remark] = []
        doubt = f"the {codec.name} decoder cannot tell if its last frame is whole"
        if self._container.format.name == "hevc":
            self._remarks.append(Remark(f"a bare stream does not show where it was meant to end, and {doubt}"))
        elif self._is_transport and codec.name not in _FLAGS_DAMAGE and transport.ends_full(self.file, self._stream.id):
            self._remarks.append(Remark(f"it ends as a cut stream does, and {doubt}", "warning"))

    def close(self) -> None:
        self._container.close()
        super().close()

    def _rewind(self) -> None:
        self._container.close()
        self.file.stream.seek(0)
        self._open()

    def _numbers_at(self, start: float, stop: float) -> tuple[int, int | None]:
        timeline = self._timeline(start if stop == math.inf else stop)
        if timeline:
            first, end, count = timeline.number_at(start), timeline.number_at(stop), len(timeline.stamps)
            self._jump = timeline.jump_to(first)
        else:
            first, end, count = self._count_by_decoding(start, stop)
        self._rewind()
        return first, None if first < count and (stop == math.inf or end == count) else end

    def _timeline(self, until: float) -> Timeline | None:
        if self._container.format.name == "avi" or self._stream.codec_context.name == "vp8":  # which hides frames
            return None
        first = [picture for picture, _ in islice(self._pictures(), _PROBED_FRAMES)]
        self._rewind()
        has_fields = self._container.format.name.startswith("mpeg") and any(p.interlaced_frame for p in first)
        if not first or has_fields or any(each.pts is None for each in first):  # a field can be a packet of its own
            return None
        packets = self._container.demux(self._stream)
        return Timeline.of(packets, [each.pts for each in first], self._stream.time_base, until)

    def _count_by_decoding(self, start: float, stop: float) -> tuple[int, int, int]:
        """The frames before each time, and all that were seen."""
        self._rewind()
        first = end = count = 0
        for _, time in self._pictures():
            if time is None:
                raise Unreadable(NO_TIMES)
            first, end, count = first + (time < start), end + (time < stop), count + 1
            if time >= (start if stop == math.inf else stop):
                break
        return first, end, count

    def _numbered(self) -> Iterator[tuple[int, tuple[Any, float | None]]]:
        if jump := self._jump:
            pictures = self._pictures(jump)
            for picture, time in islice(pictures, 1):
                if picture.pts == jump.stamp and not picture.is_corrupt:
                    return enumerate(chain([(picture, time)], pictures), jump.number)
            self._rewind()  # not every key frame can be decoded by itself
        return enumerate(self._pictures())

    def _frames(self, wanted: range) -> Iterator[StoredFrame]:
        for index, (picture, time) in self._numbered():
            if picture.is_corrupt:
                raise Unreadable(f"it is damaged or cut short in frame {index}, after {index} whole frame(s)")
            if index >= wanted.stop:
                return
            if index in wanted:
                samples, channels = _samples(picture)
                channels = replace(channels, lossy=self._stream.codec_context.name not in _LOSSLESS)
                remarks, self._remarks = tuple(self._remarks), []
                about: dict[str, Any] = {"remarks": remarks, "time": time, "full_range": _is_full_range(picture)}
                yield StoredFrame(DecodedRaster.of(samples), channels, _orientation(picture), **about)

    def _pictures(self, jump: Jump | None = None) -> Iterator[tuple[Any, float | None]]:
        """Each with its time."""
        count, last, is_cut, longest = jump.number if jump else 0, None, self._lacks_end, 0
        clock = Clock(self._stream.time_base, self._container.format.name == "avi", jump.origin if jump else None)
        packets = self._container.demux(self._stream)
        if jump:  # they are read, since only counting them gives the frames' numbers, but not decoded
            packets = islice((each for each in packets if each.size), jump.packets, None)

        def decoded(packet: Any) -> list[Any]:
            pictures = self._stream.decode(packet)
            return [each for each in pictures if (each.pts or 0) >= jump.stamp] if jump and not last else pictures

        for packet in packets:
            if packet.is_corrupt and self._is_transport and not is_cut:  # its packets' count jumps; the decoder judges
                self._remarks.append(Remark(f"near frame {count}, two streams are joined or packets are missing"))
            elif packet.is_corrupt:
                is_cut = True
                break
            if packet.size:  # an empty one would drain the decoder
                clock.note(packet)
                for picture in decoded(packet):
                    count, last, longest = count + 1, picture, max(longest, _step(last, picture))
                    yield picture, clock.time_of(picture)
        for picture in decoded(None):
            # These declare no length: a gap that is new among their last frames is all that shows a cut.
            if self._container.format.name in ("mpegts", "mpeg") and last is not None:
                is_cut |= _step(last, picture) > 1.5 * max(longest, last.duration) > 0
            if is_cut and not self._comes_next(picture, last):
                break
            count, last = count + 1, picture
            yield picture, clock.time_of(picture)
        if is_cut:
            raise CutShort(f"it ends after {count} whole frame(s)")
        if self._is_transport and (other := transport.joined_stream(self.file, self._stream.id)):
            raise Unreadable(
                f"another video, with the PID {other:#x}, is joined to it, and only the {count} frame(s) of the first "
                "are read; give the parts one by one"
            )

    def _comes_next(self, picture: Any, last: Any) -> bool:
        """Frames are stored out of order, so a cut can lose one that is shown before those that the decoder holds."""
        if last is None:
            return picture.key_frame
        has_times = self._container.format.name != "avi" and None not in (picture.pts, last.pts)
        return has_times and picture.pts - last.pts < 1.5 * last.duration


def _step(earlier: Any, later: Any) -> int:
    """The time from one picture to the next; 0 where that is not known."""
    return 0 if earlier is None or None in (earlier.pts, later.pts) else later.pts - earlier.pts


def _is_full_range(picture: Any) -> bool | None:
    return True if picture.format.is_rgb or picture.format.is_bayer else _IS_FULL_RANGE.get(picture.color_range)


def _orientation(picture: Any) -> int:
    if (matrix := picture.side_data.get("DISPLAYMATRIX")) is None:
        return UPRIGHT
    turn = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
    return _ORIENTATIONS.get(tuple(np.rint(turn / 2**16 * 100).clip(-1, 1).astype(int).tolist()), UPRIGHT)


def _samples(picture: Any) -> tuple[np.ndarray, Channels]:
    form = picture.format
    if form.has_palette:
        return picture.to_ndarray(format="rgba"), Channels.usual(4, 256)
    first, has_alpha = form.components[0], any(each.is_alpha for each in form.components)
    is_float, depth = bool(re.search(r"f(16|32)", form.name)), max(first.bits, 8)
    is_limited = not _is_full_range(picture)
    suffix = "f32le" if is_float else f"{depth}le" if depth > 8 else ""
    if form.is_rgb or form.is_bayer:  # into planes of the same depth, which changes no value
        picture, planes = picture.reformat(format=f"gbr{'a' * has_alpha}p{suffix}"), [2, 0, 1, 3][: 3 + has_alpha]
    elif first.bits < 8 or sum(each.plane == first.plane for each in form.components) > 1:  # packed, as YUYV is
        picture, planes = picture.reformat(format=f"yuv{'a' * has_alpha}444p{suffix}"), [0, 3][: 1 + has_alpha]
    else:
        planes = [0, len(picture.planes) - 1][: 1 + has_alpha]
    order = ">" if picture.format.is_big_endian else "<"
    dtype = np.dtype(order + ("f4" if is_float else "u2" if depth > 8 else "u1"))
    samples = np.dstack([_plane(picture.planes[each], dtype) for each in planes])
    if re.fullmatch(r"p[024]1[02][lb]e", picture.format.name):
        samples >>= 16 - depth
    black = limited_black(depth) if is_limited and not is_float else 0
    return samples, replace(Channels.usual(len(planes), scale_of_depth(depth)), black=black)


def _plane(plane: Any, dtype: np.dtype) -> np.ndarray:
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width * dtype.itemsize].view(dtype)
    return rows[::-1] if plane.line_size < 0 else rows


def _declared_size(file: InputFile) -> int:
    """How long the container says that it is, or 0. FFmpeg takes a cut between two frames for the proper end."""
    head = file.read(0, 256)
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == 2**32 - 1 else 8 + size
    if head.startswith(b"\x1a\x45\xdf\xa3") and (segment := head.find(b"\x18\x53\x80\x67") + 4) > 4:
        length = 9 - head[segment].bit_length()  # of a number whose first set bit marks its length
        unknown = 2 ** (7 * length) - 1
        size = int.from_bytes(head[segment : segment + length]) & unknown
        return 0 if size == unknown else segment + length + size
    if size := transport.packet_size(file):
        return -(-file.size // size) * size
    end = 0
    while re.match(rb"....(ftyp|moov|mdat|moof|free|skip|wide|sidx|styp|uuid|meta)", box := file.read(end, 16), re.S):
        size = int.from_bytes(box[8:16] if box.startswith(b"\0\0\0\1") else box[:4])
        if size < 8:
            break
        end += size
    return end
