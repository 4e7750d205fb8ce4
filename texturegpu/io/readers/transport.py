"""What the packets of an MPEG transport stream show, and FFmpeg does not report."""

from collections.abc import Iterator

import numpy as np

from texturegpu.io.file import InputFile

_PACKET = 188
_SYNC_PLACES = {_PACKET: 0, 192: 4, 204: 0}  # m2ts puts a time before each packet, and DVB a checksum after it
_AT_A_TIME = 2**14
_STARTS_FRAME, _HAS_ADAPTATION, _HAS_CLOCK = 0x40, 0x20, 0x10


def packet_size(file: InputFile) -> int:
    """0 if it is no transport stream."""
    head = file.read(0, 1024)
    return next((size for size, at in _SYNC_PLACES.items() if head[at::size][:4] in (b"GG", b"GGG", b"GGGG")), 0)


def ends_full(file: InputFile, pid: int) -> bool:
    """Whether the stream's last packet has no padding, as that of a whole frame nearly always has."""
    own = [each for packets, pids in _packets(file, only_last=True) for each in packets[pids == pid][-1:].tolist()]
    if not own:
        return False
    control, length, flags = own[-1][3:6]
    needed = 1 + 6 * bool(flags & _HAS_CLOCK) if length and flags else -1
    return not (control & _HAS_ADAPTATION and length > needed)


def joined_stream(file: InputFile, pid: int) -> int | None:
    """The PID of a video that runs only where this one does not. Those of other programmes run beside it."""
    starts = [np.zeros(0, int)]
    for packets, pids in _packets(file):
        first = packets[:, 1] & _STARTS_FRAME != 0
        packets, pids = packets[first], pids[first]
        payload = np.where(packets[:, 3] & _HAS_ADAPTATION, 5 + packets[:, 4].astype(int), 4).clip(0, _PACKET - 4)
        codes = np.take_along_axis(packets, payload[:, None] + np.arange(4), 1).view(">u4")[:, 0]
        starts.append(pids[codes >> 4 == 0x1E])  # the start code of video
    order = np.concatenate(starts)
    own_before = np.cumsum(order == pid)
    for other in np.unique(order[order != pid]).tolist():
        if len(counts := own_before[order == other]) > 1 and counts[0] == counts[-1]:
            return other
    return None


def _packets(file: InputFile, only_last: bool = False) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows of bytes, and the PID of each."""
    if not (size := packet_size(file)):
        return
    count, at = file.size // size, _SYNC_PLACES[size]
    for first in range(max(count - _AT_A_TIME, 0) if only_last else 0, count, _AT_A_TIME):
        data = np.frombuffer(file.read(first * size, min(_AT_A_TIME, count - first) * size), np.uint8)
        packets = data.reshape(-1, size)[:, at : at + _PACKET]
        packets = packets[packets[:, 0] == ord("G")]
        yield packets, (packets[:, 1].astype(int) & 0x1F) << 8 | packets[:, 2]
