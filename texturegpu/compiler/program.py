"""From formulas to what a fast back end runs: the sums to keep, the histograms to count, and the source of both ends.

For each pair, `terms` gives a few words, each packing the terms of several sums. A back end adds these words over
the window, counts the histograms, and hands both to `formulas`.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate

import numpy as np

from texturegpu.compiler.printer import Listing, Printer
from texturegpu.features import FEATURES, HISTOGRAM, histogram_bin
from texturegpu.features.expressions import ONE, ZERO, Int, Real, find, variable
from texturegpu.features.pairs import Cooccurrence, Weight

XLOGX_TABLE_SIZE = 2**16  # larger counts are computed


@dataclass(frozen=True)
class Counting:
    """One histogram, and the 32-bit slots (low half first) that its totals go to. An empty range: not needed."""

    histogram: str
    squares: range
    logs: range
    peak: range


@dataclass(frozen=True, eq=False)
class Program:
    window: Cooccurrence
    word_bits: int
    real_bits: int
    terms: Listing  # of i, j, offset, first_bin and weights; one result for each word
    words_of_k: tuple[int, ...]  # those that depend on k alone
    pairs: str  # of the summed words sum0, sum1, ...; the number of valid pairs
    formulas: Listing  # of those words, pairs, xlogx_table and the slots count0, count1, ...; one result a band
    countings: tuple[Counting, ...]
    slots: int
    weights: tuple[Weight, ...]

    @property
    def words(self) -> int:
        return len(self.terms.results)

    def weight_table(self, levels: int) -> np.ndarray:
        """The `weights` that `terms` reads: for each weighted feature, a fixed-point weight for each k."""
        differences = np.arange(self.window.top_level + 1.0)
        rows = [weight(differences, levels) for weight in self.weights] or [differences[:1]]
        return np.rint(np.concatenate(rows) * 2**self.window.weight_bits).astype(np.uint32)

    def xlogx_table(self, histogram: str = "joint") -> np.ndarray:
        """count · ln count in fixed point, for each count that can occur, up to `XLOGX_TABLE_SIZE`."""
        counts = np.arange(min(self.window.total("joint").high + 1.0, XLOGX_TABLE_SIZE))
        finest = np.rint(counts * np.log(counts.clip(1)) * 2.0 ** self.window.log_bits()).astype(np.uint64)
        return finest >> self.window.log_bits() - self.window.log_bits(histogram)


@lru_cache(maxsize=256)
def program_for(features: tuple[str, ...], window: Cooccurrence, real_bits: int) -> Program:
    """Each `HISTOGRAM` among the features stands for the next bin."""
    formulas = [
        partial(histogram_bin, index=index) if name == HISTOGRAM else FEATURES[name].formula
        for index, name in enumerate(features)
    ]
    values = [formula(window) for formula in formulas]
    summed = [node.args[0] for node in find("sum", values)]
    word_bits, words, fields = _pack([*summed, ONE], window.most_pairs)
    countings, totals, slots = _place_totals(values)
    weights = [node.args[0] for node in find("weight", values)]

    def resolve(node: Int) -> Int:
        match node.op:
            case "pairs":
                return variable("pairs", node.high)
            case "sum":
                return fields[node.args[0]]
            case "counted":
                return totals[node.args]
            case "weight":
                row = weights.index(node.args[0]) * (window.top_level + 1)
                return Int("lookup", (node.args[1] + row,), node.low, node.high)
        return node

    terms, finish = Printer(resolve), Printer(resolve)
    pairs_word, first_bit, bit_count = fields[ONE].args
    return Program(
        window,
        word_bits,
        real_bits,
        terms.listing([terms.wrapped(word, word_bits) for word in words]),
        tuple(index for index, word in enumerate(words) if _of_k_alone(word) and word.op != "constant"),
        f"u32({pairs_word.args[0]} >> {first_bit}) & u32({2**bit_count - 1})",
        finish.listing([finish.real(value) for value in values]),
        countings,
        slots,
        tuple(weights),
    )


def _pack(terms: list[Int], most_pairs: int) -> tuple[int, list[Int], dict[Int, Int]]:
    """Gives the word size, each word for one pair, and each term's sum out of its word."""
    widths = {term: (term.high * most_pairs).bit_length() for term in terms}
    word_bits = 32 if max(widths.values()) <= 32 else 64
    # A word that depends on k alone can be looked up, so keep such terms together where that costs no further word.
    layout = min((_first_fit(widths, word_bits, apart) for apart in (True, False)), key=len)
    words: list[Int] = []
    fields: dict[Int, Int] = {}
    for index, members in enumerate(layout):
        firsts = list(accumulate((widths[term] for term in members), initial=0))
        words.append(sum((term * 2**first for term, first in zip(members, firsts, strict=False)), ZERO))
        summed = variable(f"sum{index}", 2 ** firsts[-1] - 1)
        fields |= {term: summed.bits(first, widths[term]) for term, first in zip(members, firsts, strict=False)}
    return word_bits, words, fields


def _first_fit(widths: dict[Int, int], word_bits: int, apart: bool) -> list[list[Int]]:
    layout: list[list[Int]] = []

    def fits(term: Int, members: list[Int]) -> bool:
        alike = not apart or term == ONE or _of_k_alone(term) == _of_k_alone(members[0])
        return alike and widths[term] + sum(map(widths.__getitem__, members)) <= word_bits

    for term in sorted(widths, key=lambda term: (term == ONE, -widths[term])):
        if members := next((each for each in layout if fits(term, each)), None):
            members.append(term)
        else:
            layout.append([term])
    return layout


def _of_k_alone(node: object) -> bool:
    """Whether a term sees its pair only through k = |i − j|, which is the one use of `abs`."""
    if not isinstance(node, Int) or node.op == "abs":
        return True
    return node.args == ("first_bin",) if node.op == "variable" else all(map(_of_k_alone, node.args))


def _place_totals(values: list[Real]) -> tuple[tuple[Counting, ...], dict[tuple[str, ...], Int], int]:
    """Gives the histograms to count, each (histogram, total) out of its slots, and the number of slots."""
    places: dict[str, dict[str, range]] = {}
    totals = {}
    slots = 0
    for node in find("counted", values):
        histogram, total = node.args
        value = variable(f"count{slots}", min(node.high, 2**32 - 1))
        size = 1 if node.high < 2**32 else 2
        if size == 2:
            value += variable(f"count{slots + 1}", node.high >> 32) * 2**32
        totals[node.args] = value
        places.setdefault(histogram, dict.fromkeys(("squares", "logs", "peak"), range(0)))[total] = range(
            slots, slots + size
        )
        slots += size
    return tuple(Counting(histogram, **place) for histogram, place in places.items()), totals, slots
