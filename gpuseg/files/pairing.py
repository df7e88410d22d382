"""Matching the files of two folders by name."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable
from pathlib import Path, PurePath
from typing import NamedTuple

from gpuseg.files.errors import PathLike
from gpuseg.files.finding import (
    FOLDERS,
    IMAGE_SUFFIXES,
    JPEG_SUFFIXES,
    LABEL_SUFFIXES,
    find_files,
    is_zarr,
    split_suffix,
)
from gpuseg.files.labkit import LABKIT_SUFFIX
from gpuseg.files.stamps import read_kind, read_note
from gpuseg.files.vectors import VECTOR_SUFFIXES

_ANNOTATION_SUFFIXES = VECTOR_SUFFIXES | {LABKIT_SUFFIX}
"""Of files that can only be masks."""
_MASK_WORD = (
    r"(?:(?:cp_)?masks?|labels?|labell?ing|gt|ground[ _-]?truth|truth|annotations?|scribbles?|pred"
    r"|seg|(?:simple[ _-])?segmentations?(?: stage \d+)?|(?:object[ _-])?predictions?|object[ _-]identities)"
)
_IMAGE_WORD = r"(?:images?|img|raw|input|sat)"


def _affix(word: str) -> re.Pattern[str]:
    return re.compile(rf"[ _.-]+{word}$|^{word}(?:[ _.-]+|(?=\d))")


_MASK_AFFIX, _ANY_AFFIX = _affix(_MASK_WORD), _affix(f"(?:{_MASK_WORD}|{_IMAGE_WORD})")


class Pairing(NamedTuple):
    pairs: list[tuple[Path, Path]]
    lone_images: list[Path]
    lone_masks: list[Path]


def pair_files(images: PathLike, masks: PathLike, *, predictions: bool = False) -> Pairing:
    """Pair each image, or each of the ``predictions``, with the mask of its name, from folders or files.

    Closer matches are made first: the same stem, then the same but for case and accents' encoding, then but
    for a word such as ``_mask``, and last in any subfolder. A name that fits two files is an error.
    """
    first, second = Path(images), Path(masks)
    for path in (first, second):
        if not path.exists():
            raise ValueError(f"{path}: there is no such file or folder")
    if not is_folder(first) and not is_folder(second):
        return Pairing([(first, second)], [], [])
    left = _listing(first, second, LABEL_SUFFIXES)
    right = _listing(second, first, LABEL_SUFFIXES | _ANNOTATION_SUFFIXES)
    if first.samefile(second):
        left, right = _split(right)
        if predictions and not right:  # A folder may be scored against itself.
            right = dict(left)
        elif not right:
            right = {path: name for path, name in left.items() if read_kind(path) == "labels"}
    # A run may have put its labels among the images or the masks, under the very names that are looked for.
    right = _preferring(right, lambda path: read_kind(path) is None)
    right = _preferring(right, lambda path: not _is_annotation(path))
    if predictions:
        left = _preferring(left, lambda path: read_kind(path) is not None)
        # An output of 0.2.0, whose note has no origin, may lie beside its successor in another container.
        left = _preferring(left, lambda path: "origin" in (read_note(path) or {}))
    else:
        left = {path: name for path, name in left.items() if read_kind(path) != "labels"}
    pairs: list[tuple[Path, Path]] = []
    for key in _KEYS:
        groups: dict[Hashable, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
        for side, files in enumerate((left, right)):
            for path, name in files.items():
                groups[key(name)][side].append(path)
        # Where the subfolders match, x/1.jpg is not the image of y/1.png.
        if key is _KEYS[-1] and any(image.parent != first for image, _ in pairs):
            break
        for ours, theirs in groups.values():
            if len(ours) == len(theirs) == 1:
                pairs.append((ours[0], theirs[0]))
                del left[ours[0]], right[theirs[0]]
            elif ours and theirs and key not in (_KEYS[0], _KEYS[-1]):
                raise ValueError(
                    f"cannot tell how {', '.join(map(str, ours[:3]))} and {', '.join(map(str, theirs[:3]))} "
                    "pair up; give each its own name, or remove the spare ones"
                )
    # One file stands for itself, so the rest of the other folder is not missing anything.
    return Pairing(
        sorted(pairs),
        list(left) if is_folder(second) or not pairs else [],
        list(right) if is_folder(first) or not pairs else [],
    )


def is_folder(path: Path) -> bool:
    """Whether ``path`` holds files. A Zarr store counts as one file."""
    return path.is_dir() and path.suffix.lower() != ".zarr" and not is_zarr(path)


def bare_name(path: PurePath) -> str:
    """The name of a file or folder without case, suffixes or a word such as ``_mask``."""
    return _without_suffixes(_ANY_AFFIX.sub("", _stem(path)))


def _is_annotation(path: PurePath) -> bool:
    return path.suffix.lower() in _ANNOTATION_SUFFIXES


def _listing(root: Path, other: Path, suffixes: Collection[str]) -> dict[Path, PurePath]:
    """Each file and its path below ``root``, without the other side's folder and gpuseg's extra outputs."""
    if not is_folder(root):
        return {root: PurePath(root.name)}
    names = {path: path.relative_to(root) for path in find_files(root, suffixes, skip=[other])}
    return {
        path: name
        for path, name in names.items()
        if not (set(name.parts[:-1]) & set(FOLDERS) and read_kind(path) in FOLDERS)
        and (is_folder(other) or path.resolve() != other.resolve())
    }


def _preferring(files: dict[Path, PurePath], is_preferred: Callable[[Path], bool]) -> dict[Path, PurePath]:
    """Without the files that share their stem with a preferred one. A file without a rival is not opened."""
    counts = Counter((path.parent, _stem(path)) for path in files)
    preferred = {path for path in files if counts[path.parent, _stem(path)] > 1 and is_preferred(path)}
    taken = {(path.parent, _stem(path)) for path in preferred}
    return {
        path: name
        for path, name in files.items()
        if path in preferred or (path.parent, _stem(path)) not in taken
    }


def _split(files: dict[Path, PurePath]) -> tuple[dict[Path, PurePath], dict[Path, PurePath]]:
    """The images and the masks of one folder: by a word such as ``_mask``, or else JPEG against the rest."""
    masks = {path: name for path, name in files.items() if _MASK_AFFIX.search(_stem(name))}
    photos = {path for path in files if path.suffix.lower() in JPEG_SUFFIXES}
    if not masks and photos:
        masks = {path: name for path, name in files.items() if path not in photos}
    masks |= {path: name for path, name in files.items() if _is_annotation(path)}
    return {path: name for path, name in files.items() if path not in masks}, masks


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold().strip()


def _full_name(name: PurePath) -> str:
    """``a.jpg`` for both ``a.jpg`` and ``a.jpg.png``."""
    stem, _ = split_suffix(name.name)
    return stem if split_suffix(stem)[1].lower() in IMAGE_SUFFIXES else name.name


def _stem(name: PurePath) -> str:
    return _without_suffixes(_plain(name.name))


def _without_suffixes(name: str) -> str:
    """``a`` for ``a.ome.tif``, ``a.nii.gz`` and ``a.tif.labeling``."""
    stem, _, suffix = name.rpartition(".")
    is_suffix = f".{suffix}" in LABEL_SUFFIXES | _ANNOTATION_SUFFIXES | {".ome", ".nii", ".gz"}
    return _without_suffixes(stem) if stem and is_suffix else name


def _without_mask_word(name: PurePath) -> str:
    return _without_suffixes(_MASK_AFFIX.sub("", _stem(name)))


_KEYS: tuple[Callable[[PurePath], Hashable], ...] = (
    lambda name: (name.parent, _full_name(name)),
    lambda name: (name.parent, name.stem),
    lambda name: (_plain(str(name.parent)), _stem(name)),
    lambda name: (_plain(str(name.parent)), _without_mask_word(name)),
    lambda name: (_plain(str(name.parent)), bare_name(name)),
    _without_mask_word,
)
