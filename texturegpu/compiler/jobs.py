"""A Spec as the fast back ends see it: jobs that each sweep one window over the plane and write some bands."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby

from texturegpu.compiler.program import Program, program_for
from texturegpu.features import DIRECTIONAL_FEATURES, HISTOGRAM
from texturegpu.features.pairs import Cooccurrence
from texturegpu.spec import Spec
from texturegpu.spec.bands import bands
from texturegpu.spec.settings import Pair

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
    groups = (spec.all_offsets,) if spec.combine == "merged" else tuple((offset,) for offset in spec.all_offsets)
    combine = "none" if len(groups) == 1 and spec.combine != "range" else spec.combine
    cooccurrence = tuple(name for name in spec.features if name not in (HISTOGRAM, *DIRECTIONAL_FEATURES))
    directional = tuple(name for name in spec.features if name in DIRECTIONAL_FEATURES)
    tasks = []
    for position, window in enumerate(spec.all_windows):
        job = Job(
            cooccurrence,
            window,
            spec.step,
            groups,
            combine,
            level_bits(levels),
            spec.symmetric,
            spec.convention == "ibsi",
        )
        first_band = _first_bands(spec, levels, position)
        if cooccurrence:
            tasks.append(Task(job, tuple(first_band[name, None] for name in cooccurrence)))
        if directional:
            pooled = replace(job, features=directional, groups=(spec.directional_offsets,), combine="none")
            tasks.append(Task(pooled, tuple(first_band[name, None] for name in directional)))
        if HISTOGRAM in spec.features:
            count = min(levels, _BINS_IN_A_JOB)
            of_bins = replace(job, features=(HISTOGRAM,) * count)
            for start in range(0, levels, count):
                first = min(start, levels - count)  # the last run of bins overlaps the one before
                tasks.append(Task(of_bins, tuple(first_band[HISTOGRAM, first + k] for k in range(count)), first))
    return tuple(tasks)


def _first_bands(spec: Spec, levels: int, window_position: int) -> dict[tuple[str, int | None], int]:
    """Where one window's bands start, for each (feature, histogram bin)."""
    firsts = {}
    for key, members in groupby(enumerate(bands(spec, levels)), lambda each: (each[1].feature, each[1].bin)):
        indices = [index for index, _ in members]
        firsts[key] = indices[window_position * len(indices) // len(spec.all_windows)]
    return firsts
