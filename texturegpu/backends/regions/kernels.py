"""What region tables ask of a fast back end. The rest is array arithmetic, the same in NumPy and CuPy."""

from typing import Any, NamedTuple, Protocol

from texturegpu.compiler.program import Program
from .segments import Arrays, Partition

LEVEL_BITS = 17
TOTALS = "squares", "logs", "peak"  # of each histogram, as in `Counting`


class Grid(NamedTuple):
    """The labelled pixels, in a padded box and as a list. A step is a distance in the flattened box."""

    codes: Any  # int64 (D, H, W): 0 outside; else (region + 1) << LEVEL_BITS | level + 1, which is 0 where invalid
    places: Any  # int64: the valid pixels in the box, region by region, each in reading order
    levels: Any  # int32: theirs


class Matrices(NamedTuple):
    """A matrix of (i, j) for each segment of a Grid's list, as its sums and histograms."""

    segments: Partition
    level_counts: Any  # int64, by segment
    first_bin: int
    side: int  # above every j
    bins: Any  # int64, by histogram
    slots: Any  # int64: where each (segment, histogram) starts in `counts`. With fewer slots than bins, it is hashed
    counts: Any  # uint32
    keys: Any  # uint64: the bin + 1 in each slot that is hashed
    totals: Any  # uint64 (the program's words, and then `TOTALS` for each histogram; segments, and some slack)


class Kernels(Protocol):
    """A pixel stands for at most one item: a pair, a run or a zone. Its level is the item's row in the matrix.

    Column indices are an int32 for each listed pixel: its item's column counted from 1, which is j + 1, or else 0.
    """

    arrays: Arrays

    def pair_ends(self, grid: Grid, step: int) -> Any:
        """Return, as column indices, the level that lies a step away within the region."""

    def run_lengths(self, grid: Grid, step: int) -> Any:
        """Return the length of each run, stored at one of its ends."""

    def neighbours(self, grid: Grid, steps: list[int]) -> tuple[Any, Any]:
        """Return each pixel's dependence, and its float64 distance from its neighbours' mean level; −1 with none."""

    def zones(self, grid: Grid, steps: list[int]) -> Any:
        """Return, for each listed pixel, a number under the box's size that just its zone has."""

    def depths(self, grid: Grid, axes: range) -> Any:
        """Return, as int32 for the whole box, the fewest steps along these axes that leave the region."""

    def add_items(self, program: Program, matrices: Matrices, levels: Any, columns: Any, offset: int) -> None:
        """Add the items that have these rows and column indices. `offset` is the number of theirs in its group."""

    def features(self, program: Program, matrices: Matrices) -> Any:
        """Return float64 (features, segments), with NaN where a matrix is empty."""
