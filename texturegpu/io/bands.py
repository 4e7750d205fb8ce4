"""Several bands of a file, frame by frame."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from texturegpu.errors import InputError
from .plane import Plane
from .source import Source
from .volume import Volume

Band = int | str | None


def frames_of_bands(
    first: Source, others: Sequence[Band], open_band: Callable[[Band], Source]
) -> Iterator[tuple[Plane | Volume, ...]]:
    """Each frame of a source that was opened for one band, followed by that frame of the other bands."""
    if first.options.band is not None and not first.gives_volumes:  # samples of a pixel: hundreds can share one file
        for plane in first:
            assert isinstance(plane, Plane)
            yield plane, *map(plane.of_band, others)
        return
    sources = [first, *map(open_band, others)]  # channels of a stack, or variables
    are_as_long = len({source.frame_count for source in sources}) == 1
    for planes in zip_longest(*sources):
        if not (are_as_long and all(planes)) or len({(each.shape, each.georeference) for each in planes}) > 1:
            raise InputError(f"{first.name}: these bands differ in size, place or frames; take them one at a time")
        yield planes
