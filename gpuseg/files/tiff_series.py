"""Which pages of a TIFF are its image."""

import json
import math
import os
import struct
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
import tifffile

from gpuseg.files.errors import Refusal
from gpuseg.files.samples import Request

_PLAIN_KINDS = ("shaped", "generic", "uniform")
_SIDE_PICTURES = ("thumbnail", "label", "macro", "overview", "preview", "map", "probability")
_MANY_PAGES = 256
_ICON_SIDE = 256


def choose_series(tiff: Any, request: Request) -> list[Any]:
    """The series that is asked for, or else those of one form that are all there is but for previews."""
    every = [one for one in _all_series(tiff) if not one.keyframe.is_mask]
    if request.reading.series is None:
        # Each file of a set describes the scenes of the others too.
        own = [one for one in every if not tiff.is_ome or path_of(tiff) in paths_of([one])] or every
        largest = max(own, key=lambda one: one.keyframe.size)
        main = [one for one in own if one is largest or not _is_preview(one, largest)]
        if all(_form(one) == _form(largest) for one in main):
            return main
    return [every[request.series([one.name for one in every], [f"{one.dtype} {one.shape}" for one in every])]]


def paths_of(series: list[Any]) -> set[str]:
    """The files that hold the pages of some series."""
    files = {page.parent for one in series for page in one if page is not None}
    return {path_of(file) for file in files}


def path_of(tiff: Any) -> str:
    return os.path.realpath(tiff.filehandle.path)


def with_companion(tiff: Any, file: BinaryIO) -> tuple[Any, list[str]]:
    """The file with the OME metadata of its set, where another file holds that, and the name of that file."""
    if "BinaryOnly" not in (tiff.ome_metadata or ""):
        return tiff, []
    own = ElementTree.fromstring(tiff.ome_metadata)
    names = [os.path.basename(link.get("MetadataFile", "")) for link in own.iterfind("{*}BinaryOnly")]
    path = os.path.join(tiff.filehandle.dirname, *names[:1])
    if not os.path.isfile(path):
        return tiff, []
    is_xml = path.lower().endswith((".ome", ".xml"))
    shared = ElementTree.fromstring(Path(path).read_bytes() if is_xml else tifffile.tiffcomment(path) or "")
    shared.set("UUID", own.get("UUID", ""))  # tifffile takes the file of this name for the one it has open.
    tiff.close()
    file.seek(0)
    xml = ElementTree.tostring(shared, "unicode")
    return tifffile.TiffFile(file, is_mmstack=False, omexml=xml), [os.path.realpath(path)]


def present_part(tiff: Any, series: Any) -> Any:
    """What a file holds of a scene that is not all there. tifffile would fill the rest with zeros."""
    pages = list(series) if tiff.is_ome else []
    present = [page for page in pages if page is not None]
    if len(present) == len(pages):
        return series
    if paths_of([series]) - {path_of(tiff)}:
        raise Refusal("some files of its OME set are missing or damaged; put them all in one folder")
    layout = series.keyframe
    n_leading = series.ndim - layout.ndim
    places = np.reshape([page is not None for page in pages], series.shape[:n_leading]).nonzero()
    shape = tuple(len(np.unique(indices)) for indices in places)
    axes = series.axes[:n_leading]
    if math.prod(shape) != len(present):  # It was broken off within a volume, so its pages are just planes.
        shape = (len(present),)
        axes = "R"
    return tifffile.TiffPageSeries(present, shape + layout.shape, axes=axes + layout.axes, kind=series.kind)


def check_chain(tiff: Any) -> None:
    """Refuse a stack whose last pages are missing, which tifffile reads as a shorter one."""
    if not len(tiff.pages):
        raise Refusal("the file is truncated or damaged: it has no pages")
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    following = tiff.filehandle.read(tiff.tiff.offsetsize)
    promised = (tiff.imagej_metadata or {}).get("images", 1)
    # ImageJ saves a large stack as one page with all the pixels behind it.
    one_for_all = promised > 1 and len(tiff.pages) == 1
    if any(following) or (one_for_all and tiff.series[0].size < promised * tiff.pages.first.size):
        raise Refusal(f"the file is truncated or damaged after page {len(tiff.pages):,}")


def is_complete(file: BinaryIO) -> bool:
    """Whether a TIFF has all of its pages and pixels."""
    file.seek(0)
    try:
        with tifffile.TiffFile(file) as tiff:
            check_chain(tiff)
            ends = (np.add(page.dataoffsets, page.databytecounts).max() for page in tiff.pages)
            return bool(max(ends) <= tiff.filehandle.size)
    except (tifffile.TiffFileError, ValueError, struct.error):
        return False


def _all_series(tiff: Any) -> list[Any]:
    """tifffile compares every page of a plain file with every other, so many pages are grouped here."""
    if len(tiff.pages) < _MANY_PAGES or not _has_loose_pages(tiff):
        return tiff.series
    groups: dict[int, list[Any]] = {}
    for page in tiff.pages:
        groups.setdefault(page.hash, []).append(page)
    return [
        tifffile.TiffPageSeries(
            pages, (len(pages), *pages[0].shape), axes="I" + pages[0].axes, kind="generic"
        )
        for pages in groups.values()
    ]


def _has_loose_pages(tiff: Any) -> bool:
    """Whether nothing in the file says how its pages belong together."""
    first = tiff.pages.first
    if first.subifds or first.shaped_description is None:
        return not first.subifds and tiff.flags <= {"multipage"}
    text = first.shaped_description
    return text.startswith("{") and math.prod(json.loads(text)["shape"]) == first.size


def _form(series: Any) -> tuple[Any, ...]:
    return series.shape, series.axes, series.dtype


def _is_preview(series: Any, largest: Any) -> bool:
    """Whether a series is a thumbnail or the label of a slide, and so no scene of its own."""
    page = series.keyframe
    if page.is_reduced or (series.name or "").lower().removesuffix(" image") in _SIDE_PICTURES:
        return True
    whole = largest.keyframe
    share = page.imagelength * page.imagewidth / (whole.imagelength * whole.imagewidth)
    if series.kind not in _PLAIN_KINDS or len(series) > len(largest) or share > 1 / 4:
        return False
    stretch = (page.imagelength * whole.imagewidth) / (page.imagewidth * whole.imagelength)
    is_icon = share <= 1 / 16 and max(page.imagelength, page.imagewidth) <= _ICON_SIDE
    return is_icon or 0.9 < stretch < 1.1
