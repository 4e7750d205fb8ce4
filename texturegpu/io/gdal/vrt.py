"""A VRT, cut down to what is known to be harmless. GDAL is given this tree, and never the file's own text."""

import re
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from texturegpu.io.faults import Unreadable

# GDAL takes no notice of letter case, nor of whether a name is an element's or an attribute's.
_SOURCES = {"sourcefilename", "sourcedataset"}
_DROPPED = {"overview", "overviewlist", "histograms", "categorynames", "gdalrasterattributetable"}
_IDLE_OPTIONS = {"NUM_THREADS", "ROOT_PATH"}  # which change no pixel
_KINDS = {"vrtsourcedrasterband", "vrtrawrasterband", "vrtderivedrasterband", "vrtwarpeddataset", "vrtwarpedrasterband"}
_ALLOWED = re.compile(
    "vrt(dataset|rasterband)|maskband|(simple|complex|averaged|kernelfiltered|nodatafrommask)source|"
    "source(band|properties|transfertype)|(src|dst)(rect|min|max|nodatareal|nodataimag|alphaband|(inv)?geotransform)|"
    "(source|target)?srs|geotransform|gcp(list)?|metadata|mdi|description|unittype|offset|scale(offset|ratio)?|exponent|"
    "lut|nodata(value)?|hidenodatavalue|usemaskband|maskvaluethreshold|remappedvalue|color(interp|table|tablecomponent)|"
    "entry|kernel|size|coefs|(image|pixel|line)offset|byteorder|pixelfunction(type|arguments)|bufferradius|"
    "skipnoncontributingsources|block[xy]size|gdalwarpoptions|warpmemorylimit|resamplealg|workingdatatype|options?|"
    "(base|reproject)?transformer|(approx|genimgproj|reprojection)transformer|maxerror|band(list|mapping)|cutline|"
    "(src|dst)?(gcp|tps|rpc)transformer|order|reversed|refine|minimumgcps|tolerance|srcapproxerrorinpixel|"
    "height(offset|scale)|dem(interpolation|applyvdatumshift|missingvalue)|pixerrthreshold"
)


def with_checked_sources(path: Path, name_of: Callable[[str, Path | None, bool], str]) -> Element:
    """`name_of(name, the folder that it is relative to, whether it is raw samples)` checks a source and renames it."""
    root = ElementTree.parse(path).getroot()
    _check(root, path.resolve().parent, name_of)
    return root


def _check(element: Element, folder: Path, name_of: Callable[[str, Path | None, bool], str]) -> None:
    attributes = {name.lower(): value for name, value in element.attrib.items()}
    kind = attributes.get("subclass", "vrtsourcedrasterband").lower()
    texts = [] if element.tag.lower() in ("mdi", "description") else [element.text or "", *attributes.values()]
    unknown = [name for name in attributes if re.search("file|dataset|path|code|language|root", name)]
    if (
        kind not in _KINDS
        or unknown
        or len(attributes) < len(element.attrib)
        or not _ALLOWED.fullmatch(element.tag.lower())
    ):
        what = unknown[0] if unknown else element.tag if kind in _KINDS else kind
        raise Unreadable(f"it uses {what[:80]!r}, which could run code or open an address; make a GeoTIFF of it")
    if address := next((text for text in texts if re.search(r"^\s*(\w+://|/vsi)|=\s*@?\w+://", text)), None):
        raise Unreadable(f"it refers to the address {address[:200]!r}; only local sources are read")
    for child in list(element):
        domain = {name.lower(): value.lower() for name, value in child.attrib.items()}.get("domain", "")
        if child.tag.lower() in _DROPPED or domain not in ("", "image_structure", "rpc"):
            element.remove(child)
        elif child.tag.lower() == "openoptions":
            if keys := sorted({each.get("key", "").upper() for each in child} - _IDLE_OPTIONS):
                raise Unreadable(f"it opens a source with the option {keys[0][:80]!r}; make a GeoTIFF of it")
            element.remove(child)
        elif child.tag.lower() in _SOURCES:
            is_relative = {name.lower(): value for name, value in child.attrib.items()}.get("relativetovrt", "0") != "0"
            name = name_of((child.text or "").strip(), folder if is_relative else None, kind == "vrtrawrasterband")
            child.clear()
            child.text, child.attrib = name, {"relativeToVRT": "0"}
        else:
            _check(child, folder, name_of)
