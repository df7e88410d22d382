"""Finding image files in folders."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf"})
IMAGE_SUFFIXES = TIFF_SUFFIXES | {
    *(
        ".png",
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".bmp",
        ".webp",
        ".gif",
        ".pbm",
        ".pgm",
        ".ppm",
        ".pnm",
        ".npy",
    )
}
LABEL_SUFFIXES = IMAGE_SUFFIXES | {".mat"}
EXTRAS = ("overlay", "confidence", "boundaries", "probabilities")
"""The outputs that go beside the labels, each in a folder of its name."""

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def is_image_name(name: str, suffixes: Collection[str] = IMAGE_SUFFIXES) -> bool:
    """Whether a file name is that of an image, and not of clutter such as ``._a.jpg`` or ``Thumbs.db``."""
    return not name.startswith(".") and name[name.rfind(".") :].lower() in suffixes


def walk_folders(
    root: str | os.PathLike[str],
    suffixes: Collection[str] = IMAGE_SUFFIXES,
    skip: Iterable[str | os.PathLike[str]] = (),
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder from ``root`` down that holds images, with their names; lazily, and in sorted order.

    Hidden folders, links that lead back up, and the folders in ``skip`` are not entered.
    """
    skipped = {os.path.realpath(folder) for folder in skip}
    waiting: list[tuple[Path, tuple[str, ...]]] = [(Path(root), ())]
    while waiting:
        folder, above = waiting.pop()
        real = os.path.realpath(folder)
        if above and (real in above or real in skipped):
            continue
        names, children = [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir():
                    if not entry.name.startswith(".") and entry.name not in _SYSTEM_FOLDERS:
                        children.append(entry.name)
                # A broken link is listed, so that it is named as a failure. A pipe would block its reader.
                elif is_image_name(entry.name, suffixes) and (entry.is_file() or not os.path.exists(entry)):
                    names.append(entry.name)
        waiting.extend((folder / name, (*above, real)) for name in sorted(children, reverse=True))
        if names:
            names.sort()
            yield folder, names


def find_files(
    root: str | os.PathLike[str],
    suffixes: Collection[str] = IMAGE_SUFFIXES,
    skip: Iterable[str | os.PathLike[str]] = (),
) -> Iterator[Path]:
    """The files that :func:`walk_folders` lists."""
    return (folder / name for folder, names in walk_folders(root, suffixes, skip) for name in names)
