"""Matching the files of two folders by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path, PurePath
from typing import NamedTuple

from gpuseg.files.finding import EXTRAS, IMAGE_SUFFIXES, JPEG_SUFFIXES, LABEL_SUFFIXES, find_files
from gpuseg.files.raster import PathLike
from gpuseg.files.stamps import read_kind

_MASK_WORD = (
    r"(?:masks?|labels?|gt|ground[ _-]?truth|truth|seg|segmentations?|annotations?|scribbles?"
    r"|pred|predictions?)"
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
    if not first.is_dir() and not second.is_dir():
        return Pairing([(first, second)], [], [])
    left, right = _listing(first, second), _listing(second, first)
    if first.samefile(second):
        left, right = _split(left)
        if predictions and not right:  # A folder may be scored against itself.
            right = dict(left)
    # A run may have put its labels among the images or the masks, under the very names that are looked for.
    right = _preferring(right, outputs=False)
    if predictions:
        left = _preferring(left, outputs=True)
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
        list(left) if second.is_dir() or not pairs else [],
        list(right) if first.is_dir() or not pairs else [],
    )


def _listing(root: Path, other: Path) -> dict[Path, PurePath]:
    """Each file and its path below ``root``, without the other side's folder and gpuseg's extra outputs."""
    if not root.is_dir():
        return {root: PurePath(root.name)}
    names = {path: path.relative_to(root) for path in find_files(root, LABEL_SUFFIXES, skip=[other])}
    return {
        path: name
        for path, name in names.items()
        if not (set(name.parts[:-1]) & set(EXTRAS) and read_kind(path) in EXTRAS)
        and (other.is_dir() or path.resolve() != other.resolve())
    }


def _preferring(files: dict[Path, PurePath], outputs: bool) -> dict[Path, PurePath]:
    """Where gpuseg's ``outputs`` and other files share a stem, only the former, or only the latter."""
    preferred = {path for path in files if (read_kind(path) is not None) == outputs}
    taken = {(path.parent, _stem(path)) for path in preferred}
    return {
        path: name
        for path, name in files.items()
        if path in preferred or (path.parent, _stem(path)) not in taken
    }


def _split(files: dict[Path, PurePath]) -> tuple[dict[Path, PurePath], dict[Path, PurePath]]:
    """The images and the masks of one folder: by a word such as ``_mask``, or else JPEG against the rest."""
    masks = {path: name for path, name in files.items() if _MASK_AFFIX.search(_plain(name.stem))}
    photos = {path for path in files if path.suffix.lower() in JPEG_SUFFIXES}
    if not masks and photos:
        masks = {path: name for path, name in files.items() if path not in photos}
    return {path: name for path, name in files.items() if path not in masks}, masks


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold().strip()


def _full_name(name: PurePath) -> str:
    """``a.jpg`` for both ``a.jpg`` and ``a.jpg.png``."""
    return name.stem if PurePath(name.stem).suffix.lower() in IMAGE_SUFFIXES else name.name


def _stem(name: PurePath) -> str:
    return _plain(PurePath(_full_name(name)).stem).removesuffix(".ome")


def _bare(name: PurePath) -> str:
    return _ANY_AFFIX.sub("", _stem(name))


def _without_mask_word(name: PurePath) -> str:
    return _MASK_AFFIX.sub("", _stem(name))


_KEYS: tuple[Callable[[PurePath], Hashable], ...] = (
    lambda name: (name.parent, _full_name(name)),
    lambda name: (name.parent, name.stem),
    lambda name: (_plain(str(name.parent)), _stem(name)),
    lambda name: (_plain(str(name.parent)), _without_mask_word(name)),
    lambda name: (_plain(str(name.parent)), _bare(name)),
    _without_mask_word,
)
