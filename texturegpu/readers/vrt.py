"""A VRT, cut down to what is known to be harmless. GDAL is given this text, and never the file's own."""

import re
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from texturegpu.errors import Unreadable

# From a source's name, the folder that it is relative to, and whether it is raw samples, to a name that is safe.
CheckSource = Callable[[str, Path | None, bool], str]

# GDAL takes no notice of letter case, nor of whether a name is an element's or an attribute's.
_DROPPED = {"overview", "overviewlist", "histograms", "categorynames", "gdalrasterattributetable"}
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


def checked_vrt(path: Path, check_source: CheckSource) -> str:
    """Return the text of a VRT in which every element and source has been checked."""
    root = ElementTree.parse(path).getroot()
    _check_tree(root, path.resolve().parent, check_source)
    return ElementTree.tostring(root, "unicode")


def _check_tree(element: ElementTree.Element, folder: Path, check_source: CheckSource) -> None:
    _check_element(element)
    is_raw = _attributes(element).get("subclass") == "vrtrawrasterband"
    for child in list(element):
        tag, attributes = child.tag.lower(), _attributes(child)
        if tag in _DROPPED or attributes.get("domain", "") not in ("", "image_structure", "rpc"):
            element.remove(child)
        elif tag == "openoptions":
            keys = {option.get("key", "").upper() for option in child} - {"NUM_THREADS", "ROOT_PATH"}
            if keys:  # the other two change no pixel
                raise Unreadable(f"it opens a source with the option {min(keys)[:80]!r}; make a GeoTIFF of it")
            element.remove(child)
        elif tag in ("sourcefilename", "sourcedataset"):
            start = None if attributes.get("relativetovrt", "0") == "0" else folder
            name = check_source((child.text or "").strip(), start, is_raw)
            child.clear()
            child.text, child.attrib = name, {"relativeToVRT": "0"}
        else:
            _check_tree(child, folder, check_source)


def _check_element(element: ElementTree.Element) -> None:
    attributes = _attributes(element)
    refused = [name for name in attributes if re.search("file|dataset|path|code|language|root", name)]
    if attributes.get("subclass", "vrtsourcedrasterband") not in _KINDS:
        refused.append(attributes["subclass"])
    if len(attributes) < len(element.attrib) or not _ALLOWED.fullmatch(element.tag.lower()):
        refused.append(element.tag)
    if refused:
        raise Unreadable(f"it uses {refused[0][:80]!r}, which could run code or open an address; make a GeoTIFF of it")
    if element.tag.lower() in ("mdi", "description"):  # free text, which GDAL does not follow
        return
    for text in element.text or "", *element.attrib.values():
        if re.search(r"^\s*(\w+://|/vsi)|=\s*@?\w+://", text):
            raise Unreadable(f"it refers to the address {text[:200]!r}; only local sources are read")


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    return {name.lower(): value.lower() for name, value in element.attrib.items()}
