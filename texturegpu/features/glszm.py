"""The gray level size zone matrix (GLSZM): connected zones of one level, by their number of pixels."""

from .family import Undirected
from .size_matrices import size_features, textbook_features

GLSZM = Undirected(
    "glszm",
    size_features("glszm", "small_zone", "large_zone", "zone_size"),
    notation="An item is a connected zone of one level, and s is its number of pixels.",
    count=lambda counter: counter.matrix_features(counter.zone_sizes),
    map_kernel=None,
    reference=lambda window: textbook_features(window, [window.zones(len, window.levels)]),
)
