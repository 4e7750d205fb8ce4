"""When the frames of compressed video are shown: from its packets alone, or as they are decoded."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple


class Clock:
    """Gives each decoded picture its seconds from the first. None once the times break, as where streams are joined."""

    def __init__(self, unit: Fraction, in_stored_order: bool, origin: int | None = None) -> None:
        self._unit, self._in_stored_order, self._origin = unit, in_stored_order, origin
        self._stored: deque[int | None] = deque()
        self._last: int | None = None
        self._is_broken = False

    def note(self, packet: Any) -> None:
        if self._in_stored_order:  # AVI has a slot for each frame, and does not say which is shown in it
            self._stored.append(packet.dts)

    def time_of(self, picture: Any) -> float | None:
        stamp = self._stored.popleft() if self._stored else picture.pts
        self._is_broken |= stamp is None and self._origin is None
        self._is_broken |= stamp is not None and self._last is not None and stamp < self._last
        if self._is_broken or stamp is None:
            return None
        self._origin, self._last = stamp if self._origin is None else self._origin, stamp
        return float((stamp - self._origin) * self._unit)


class Jump(NamedTuple):
    """The way to a frame that decodes only from the key frame before it."""

    packets: int  # to pass over
    number: int  # of the frame
    stamp: int
    origin: int  # the stamp of frame 0


@dataclass(frozen=True)
class Timeline:
    unit: Fraction
    stamps: list[int]  # of each frame
    keys: list[tuple[int, int]]  # the number of each key frame's packet, and its stamp

    @classmethod
    def of(cls, packets: Iterable[Any], first: list[int], unit: Fraction, until: float) -> "Timeline | None":
        """Up to a time. None unless each packet is one frame, as the stamps of the `first` decoded ones must show."""
        stamps, keys, last = [], [], None
        for number, packet in enumerate(each for each in packets if each.size):
            if packet.pts is None or packet.is_corrupt or (None not in (last, packet.dts) and packet.dts < last):
                return None
            if packet.pts >= first[0] and not packet.is_discard:
                stamps.append(packet.pts)
            if packet.is_keyframe:
                keys.append((number, packet.pts))
            last = packet.dts
            # No frame is shown before it is decoded, so none that follows is earlier.
            if last is not None and len(stamps) > 2 * len(first) and (last - first[0]) * unit > until:
                break
        is_sound = len(set(stamps)) == len(stamps) and sorted(stamps)[: len(first)] == first
        return cls(unit, sorted(stamps), keys) if is_sound else None

    def number_at(self, time: float) -> int:
        return bisect_left(self.stamps, time, key=lambda stamp: float((stamp - self.stamps[0]) * self.unit))

    def jump_to(self, number: int) -> Jump | None:
        if number >= len(self.stamps):
            return None
        packets = max((packet for packet, stamp in self.keys if stamp <= self.stamps[number]), default=0)
        return Jump(packets, number, self.stamps[number], self.stamps[0]) if packets else None
