"""Finding image files in folders."""

import functools
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf"})
JPEG_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif"})
_PNM_SUFFIXES = frozenset({".pbm", ".pgm", ".ppm", ".pnm"})
PICTURE_SUFFIXES = JPEG_SUFFIXES | _PNM_SUFFIXES | {".png", ".bmp", ".webp", ".gif"}
_SIMPLE_SUFFIXES = frozenset({".png", ".bmp", ".gif"})  # GDAL places these by world files alone.
_VENDOR_SUFFIXES = frozenset({".svs", ".ndpi", ".scn", ".bif", ".qptiff", ".lsm", ".stk", ".tf2", ".tf8"})
_MAP_SUFFIXES = frozenset({".jp2", ".j2k", ".vrt", ".img", ".bsq", ".bil", ".bip", ".gtiff"})
ZARR_SUFFIXES = frozenset({".zarr", ".ome.zarr"})
HDF5_SUFFIXES = frozenset({".h5", ".hdf5", ".hdf"})
NIFTI_SUFFIXES = frozenset({".nii", ".nii.gz"})
MRC_SUFFIXES = frozenset({".mrc", ".mrcs", ".rec"})
IMAGE_SUFFIXES = frozenset({".npy"}).union(
    *(TIFF_SUFFIXES, PICTURE_SUFFIXES, _VENDOR_SUFFIXES, _MAP_SUFFIXES),
    *(ZARR_SUFFIXES, HDF5_SUFFIXES, NIFTI_SUFFIXES, MRC_SUFFIXES),
)
LABEL_SUFFIXES = IMAGE_SUFFIXES | {".mat"}
EXTRAS = ("overlay", "confidence", "boundaries", "probabilities")
"""The outputs that go beside the labels, each in a folder of its name."""
TABLES = ("table", "polygons")
"""So do these, which are no rasters."""
FOLDERS = (*EXTRAS, *TABLES)

_CLUTTER = frozenset(
    {
        "thumbs.db",
        "desktop.ini",
        "__macosx",
        "@eadir",
        "$recycle.bin",
        "system volume information",
        "lost+found",
    }
)


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that an operating system leaves behind."""
    return name.startswith(".") or name.lower() in _CLUTTER


def is_image_name(name: str, suffixes: Collection[str] = IMAGE_SUFFIXES) -> bool:
    """Whether a file name is that of an image, and not of clutter such as ``._a.jpg``."""
    return split_suffix(name)[1].lower() in suffixes and not is_clutter(name)


def split_suffix(name: str) -> tuple[str, str]:
    """A name or a path without its suffix, and the suffix. ``.nii.gz`` and ``.ome.zarr`` count as one."""
    for suffix in (".nii.gz", ".ome.zarr"):
        if name[-len(suffix) :].lower() == suffix:
            return name[: -len(suffix)], name[-len(suffix) :]
    return os.path.splitext(name)


def is_zarr(path: str | os.PathLike[str]) -> bool:
    """Whether a folder is a Zarr array or group, and so one image."""
    return any(os.path.isfile(os.path.join(path, name)) for name in ("zarr.json", ".zarray", ".zgroup"))


def has_sidecar(path: str) -> bool:
    """Whether one of the files lies beside an image in which GDAL looks for its place or its mask."""
    stem, suffix = os.path.splitext(path)
    return any(os.access(stem + ending, os.F_OK) for ending in _sidecar_endings(suffix))


@functools.lru_cache(maxsize=64)
def _sidecar_endings(suffix: str) -> tuple[str, ...]:
    endings = [f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld"]
    if suffix.lower() not in _SIMPLE_SUFFIXES:
        endings += [".tab", ".rpb", "_rpc.txt"]
    return (f"{suffix}.aux.xml", f"{suffix}.msk", *map(str.lower, endings), *map(str.upper, endings))


def walk_folders(
    root: str | os.PathLike[str],
    skip: Iterable[str | os.PathLike[str]] = (),
    onerror: Callable[[OSError], object] | None = None,
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder from ``root`` down that holds files, with their names; lazily, and in sorted order.

    Each folder is entered once, and links are followed last, so that a folder keeps its own name. Clutter, links
    that lead back up, and the folders in ``skip`` are passed over. A folder that cannot be listed raises, or is
    reported to ``onerror``.
    """
    real_root = Path(os.path.realpath(root))
    seen = {*map(os.path.realpath, skip), *map(str, real_root.parents)} - {str(real_root)}
    waiting = [Path(root)]
    links: deque[Path] = deque()
    while waiting or links:
        folder = waiting.pop() if waiting else links.popleft()
        real = os.path.realpath(folder)
        if real in seen:
            continue
        seen.add(real)
        try:
            names, children = _list_folder(folder)
        except OSError as error:
            if onerror is None:
                raise
            onerror(error)
            continue
        paths = [folder / name for name in children]
        waiting.extend(path for path in reversed(paths) if not path.is_symlink())
        links.extend(path for path in paths if path.is_symlink())
        if names:
            yield folder, names


def _list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of the files in a folder, and of its subfolders. A Zarr counts as a file."""
    names, children = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            # A broken link is listed, so that it is named as a failure. A pipe would block its reader.
            broken = entry.is_symlink() and not os.path.exists(entry)
            if broken or entry.is_file() or entry.name.lower().endswith(".zarr"):
                names.append(entry.name)
            elif entry.is_dir():
                children.append(entry.name)
    return sorted(names), sorted(children)


def find_files(
    root: str | os.PathLike[str],
    suffixes: Collection[str] = IMAGE_SUFFIXES,
    skip: Iterable[str | os.PathLike[str]] = (),
) -> Iterator[Path]:
    """The images among the files that :func:`walk_folders` lists."""
    for folder, names in walk_folders(root, skip):
        yield from (folder / name for name in names if is_image_name(name, suffixes))
