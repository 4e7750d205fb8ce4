"""`texturegpu features`."""

from texturegpu.features import FEATURES
from texturegpu.features.cooccurrence import ALL_FEATURES, DEFAULT_FEATURES
from .console import console

_NOTATION = """\
p(i, j) is the share of a window's pairs with level i at a pixel and level j at that pixel + offset.
k = |i − j|, and L is the number of levels. p₊ and p₋ are the distributions of i + j and of k.
μx, σx and HX are the mean, deviation and entropy of i; μy, σy and HY are those of j.
c0, c45, c90 and c135 are the contrasts at those angles, at the first distance.
Logarithms are natural and levels count from 0; with --convention ibsi, base 2 and from 1."""
_IN_ASCII = str.maketrans(
    {"Σ": "sum", "μ": "mu_", "σ": "sigma_", "√": "sqrt ", "·": "*", "−": "-", "≥": ">=", "°": " deg"}
    | {"²": "^2", "³": "^3", "⁴": "^4", "₊": "_plus", "₋": "_minus"}
)


def features() -> None:
    """List the features, each with its formula."""
    width = max(map(len, FEATURES))
    groups = {
        "The default features": [*DEFAULT_FEATURES],
        "Also in --features all": [name for name in ALL_FEATURES if name not in DEFAULT_FEATURES],
        "Only by name": [name for name in FEATURES if name not in ALL_FEATURES],
    }
    _show(_NOTATION)
    for title, names in groups.items():
        _show(f"\n{title}", "bold")
        for name in names:
            _show(f"  {name:{width}}  {FEATURES[name].definition}")


def _show(text: str, style: str | None = None) -> None:
    output = console(stderr=False)
    try:
        text.encode(output.encoding)
    except UnicodeEncodeError:  # as in a pipe on Windows
        text = text.translate(_IN_ASCII)
    output.print(text, style=style, soft_wrap=True)
