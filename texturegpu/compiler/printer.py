"""Prints recorded formulas as assignments whose right-hand sides are both C++ and Python.

Integers are computed modulo 2³² or 2⁶⁴, whichever the *result* needs, so an intermediate may wrap harmlessly.
A result past 64 bits is computed twice: modulo 2⁶⁴, and roughly in float64, which tells how often it wrapped.
Each back end defines the casts (`u32`, `real`, ...) and the functions that the text calls.
"""

from collections.abc import Callable
from dataclasses import dataclass

from texturegpu.features.expressions import Int, Real


@dataclass(frozen=True)
class Listing:
    """Assignments (name, expression) in order, and the expressions of the results."""

    lines: tuple[tuple[str, str], ...]
    results: tuple[str, ...]


def word_bits_for(high: int) -> int:
    """Return the width of the narrower unsigned word that holds this value."""
    return 32 if high < 2**32 else 64


class Printer:
    def __init__(self, resolve: Callable[[Int], Int]) -> None:
        """`resolve` replaces a sum, a histogram total or a weight by the variables that hold it."""
        self._resolve = resolve
        self._names: dict[str, str] = {}
        self._printed: dict[tuple[Int | Real, str], str] = {}

    def listing(self, results: list[str]) -> Listing:
        return Listing(tuple((name, text) for text, name in self._names.items()), tuple(results))

    def wrapped(self, node: Int, bits: int) -> str:
        """Return the value modulo 2 ** bits, unsigned."""
        return self._once(node, f"u{bits}", lambda: self._wrapped(self._resolve(node), bits))

    def real(self, node: Real) -> str:
        return self._once(node, "real", lambda: self._real(node))

    def _once(self, node: Int | Real, kind: str, write: Callable[[], str]) -> str:
        if (node, kind) not in self._printed:
            text = write()
            if not text.isidentifier() and node.op != "constant":
                text = self._names.setdefault(text, f"t{len(self._names)}")
            self._printed[node, kind] = text
        return self._printed[node, kind]

    def _exact(self, node: Int) -> str:
        """Return the value, in a type that holds it."""
        kind = node.machine_type
        assert kind, "only a conversion to Real can take an integer of over 64 bits"
        text = self.wrapped(node, int(kind[1:]))
        return text if kind[0] == "u" else f"{kind}({text})"

    def _wrapped(self, node: Int, bits: int) -> str:
        cast = f"u{bits}"
        if node.op == "constant":
            return f"{cast}({node.low % 2**bits:#x})"
        if bits == 64 and node.machine_type in ("i32", "u32"):  # narrow arithmetic is cheaper
            if node.low < 0:
                return f"u64({self._exact(node)})"
            return f"u64({self.wrapped(node, 32)})"
        match node.op, node.args:
            case (("+" | "-" | "*"), (left, right)):
                return f"{cast}({self.wrapped(left, bits)} {node.op} {self.wrapped(right, bits)})"
            case "variable", (name,):
                return f"{cast}({name})"
            case "abs", (value,):
                return f"{cast}(abs({self._exact(value)}))"
            case (("== 0" | "> 0"), (value,)):
                return f"{cast}({self._exact(value)} {node.op})"
            case "bits", (value, first, count):
                own = word_bits_for(value.high)
                shifted = f"{self.wrapped(value, own)} >> u{own}({first})"
                if value.high >> first + count:
                    return f"{cast}(({shifted}) & u{own}({2**count - 1}))"
                return f"{cast}({shifted})"
            case "truncate", (value,):
                return f"{cast}(i{word_bits_for(2 * node.high)}({self.real(value)}))"  # doubled, for the sign
            case "lookup", (index,):
                return f"{cast}(weights[{self.wrapped(index, 32)}])"
            case "xlogx", (count,):
                return f"{cast}(xlogx(xlogx_table, {self.wrapped(count, 32)}))"
        raise AssertionError(f"cannot print {node.op}")

    def _roughly(self, node: Int) -> str:
        if node.op == "constant":
            return f"f64({float(node.low)!r})"
        if node.machine_type:
            return f"f64({self._exact(node)})"
        left, right = node.args
        return self._once(node, "f64", lambda: f"{self._roughly(left)} {node.op} {self._roughly(right)}")

    def _real(self, node: Real) -> str:
        match node.op, node.args:
            case "constant", (value,):
                return f"real({value!r})".replace("nan", "not_a_number")
            case "convert", (value,) if value.machine_type:
                return f"real({self._exact(value)})"
            case "convert", (value,):
                return f"real(unwrap(i64({self.wrapped(value, 64)}), {self._roughly(value)}))"
            case "negate", (value,):
                return f"real(0) - {self.real(value)}"  # which gives no negative zero
            case (("+" | "-" | "*"), (left, right)):
                return f"{self.real(left)} {node.op} {self.real(right)}"
        return f"{node.op}({', '.join(map(self.real, node.args))})"
