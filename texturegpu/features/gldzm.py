"""The gray level distance zone matrix (GLDZM): connected zones of one level, by their distance from the rim."""

from .family import Undirected, Window
from .size_matrices import size_features, textbook_features


def _reference(window: Window) -> dict[str, list[float]]:
    from scipy import ndimage

    inside, distances = window.inside, 0
    while inside.any():  # the label is peeled, a layer at a time
        distances = distances + inside
        inside = ndimage.binary_erosion(inside, window.structure(connectivity=1))
    return textbook_features(window, [window.zones(min, distances)])


GLDZM = Undirected(
    "gldzm",
    size_features("gldzm", "small_distance", "large_distance", "zone_distance"),
    notation="An item is such a zone, and s is the fewest steps from it to outside the region.",
    count=lambda counter: counter.matrix_features(counter.zone_distances),
    map_kernel=None,
    reference=_reference,
)
