"""A Spec as the fast back ends see it: jobs that each sweep one window over the plane and write some bands."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from texturegpu.bands import bands
from texturegpu.cooccurrence import Cooccurrence
from texturegpu.features import COOCCURRENCE_FEATURES, DIRECTIONAL_FEATURES, HISTOGRAM
from texturegpu.program import Program, program_for
from texturegpu.spec import Pair, Spec

_BINS_IN_A_JOB = 16

# What a histogram bins a pair by. A symmetric matrix keeps one bin for (i, j) and (j, i).
KEYS = ("ordered", "unordered", "sum", "difference", "first", "second")


@dataclass(frozen=True)
class Job:
    """The offsets come in groups. Each group pools its pairs into one matrix; `combine` works across the groups."""

    features: tuple[str, ...]
    window: Pair
    step: Pair
    groups: tuple[tuple[Pair, ...], ...]
    combine: str  # mean, max, min, range, or none: a band for each group
    level_bits: int
    symmetric: bool
    ibsi: bool

    @property
    def offsets(self) -> list[Pair]:
        return [offset for group in self.groups for offset in group]

    def pair_grid(self, offset: Pair) -> Pair:
        """The rows and columns of pairs that an offset has in the window."""
        return self.window[0] - abs(offset[0]), self.window[1] - abs(offset[1])

    @cached_property
    def most_pairs(self) -> int:
        """In any one group."""
        return max(sum(rows * columns for rows, columns in map(self.pair_grid, group)) for group in self.groups)

    def keys(self, histogram: str) -> tuple[str, ...]:
        """The entries that each pair makes in a histogram."""
        if histogram == "joint":
            return ("unordered",) if self.symmetric else ("ordered",)
        return {"x": ("first", "second") if self.symmetric else ("first",), "y": ("second",)}.get(
            histogram, (histogram,)
        )

    @cached_property
    def program(self) -> Program:
        # Bounds are rounded up to a whole number of bits, so that near Specs share compiled code.
        most_pairs = 2 ** max(self.most_pairs.bit_length(), 6) - 1
        # imc2 is the root of a difference of entropies, which magnifies their error near 0.
        precise_logs = "imc1" in self.features or "imc2" in self.features
        window = Cooccurrence(most_pairs, 2**self.level_bits - 1, self.symmetric, self.ibsi, precise_logs)
        # Shade can reach √pairs times the scale that it is judged on; a long sum of floats also loses bits.
        needs_doubles = ("cluster_shade" in self.features and most_pairs > 255) or (
            self.combine == "mean" and len(self.groups) > 16
        )
        return program_for(self.features, window, 64 if needs_doubles else 32)


@dataclass(frozen=True)
class Task:
    """A job, and where its results go."""

    job: Job
    first_bands: tuple[int, ...]  # for each feature; under combine="none" the groups follow it
    first_bin: int = 0


def level_bits(levels: int) -> int:
    return max((levels - 1).bit_length(), 1)


@lru_cache(maxsize=64)
def tasks_for(spec: Spec, levels: int) -> tuple[Task, ...]:
    """The tasks that together write each band once or more."""
    first_of: dict[tuple[str, int | None], int] = {}
    for index, band in enumerate(bands(spec, levels)):
        first_of.setdefault((band.feature, band.bin), index)
    bands_per_window = len(spec.all_offsets) if spec.combine == "none" else 1
    pooled = spec.combine == "merged"
    groups = (spec.all_offsets,) if pooled else tuple((offset,) for offset in spec.all_offsets)
    combine = "none" if len(groups) == 1 and spec.combine != "range" else spec.combine
    settings = spec.step, groups, combine, level_bits(levels), spec.symmetric, spec.convention == "ibsi"
    tasks = []
    for position, window in enumerate(spec.all_windows):
        skipped = position * bands_per_window
        if names := tuple(name for name in spec.features if name in COOCCURRENCE_FEATURES):
            tasks.append(Task(Job(names, window, *settings), tuple(first_of[name, None] + skipped for name in names)))
        if names := tuple(name for name in spec.features if name in DIRECTIONAL_FEATURES):
            job = Job(names, window, spec.step, (spec.directional_offsets,), "none", *settings[3:])
            tasks.append(Task(job, tuple(first_of[name, None] + position for name in names)))
        if HISTOGRAM in spec.features:
            count = min(levels, _BINS_IN_A_JOB)
            for start in range(0, levels, count):
                bins = range(min(start, levels - count), min(start + count, levels))  # the last run overlaps
                firsts = tuple(first_of[HISTOGRAM, k] + skipped for k in bins)
                tasks.append(Task(Job((HISTOGRAM,) * count, window, *settings), firsts, bins.start))
    return tuple(tasks)
