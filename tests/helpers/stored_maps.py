"""Maps of made-up values, and a way to store them with a provenance."""

from dataclasses import replace

import numpy as np

from texturegpu import Maps
from texturegpu.spec.bands import band_names
from texturegpu.writers.header import Header
from texturegpu.writers.stored import format_for, format_named, tile_writer


def random_maps(spec, quantizer, cells, geometry=None):
    names = tuple(band_names(spec, quantizer.levels))
    array = np.random.default_rng(0).random((len(names), *cells), np.float32)
    return Maps(array, Header(spec, (quantizer,), names, array.shape, geometry))


def writer_of(path, header, compress=None, format=None):
    form = format_named(format) if format else format_for(path)
    return tile_writer(path, header, form(compress))


def save_with_provenance(maps, path, provenance, **how):
    header = replace(maps.header, provenance=provenance)
    with writer_of(path, header, **how) as write:
        write(maps.array.reshape(header.channel_count, *maps.array.shape[-3:]), 0, (0, 0))
    return path
