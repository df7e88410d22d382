"""From files, folders and ``@list`` files to the images of a run."""

import functools
import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gpuseg.files.errors import PathLike
from gpuseg.files.finding import is_clutter, is_image_name, is_zarr, walk_folders
from gpuseg.files.formats import open_samples
from gpuseg.files.grid import Reading
from gpuseg.files.stamps import read_kind
from gpuseg.runs.record import is_record

_MOST_SUFFIXES = 100
_WILDCARD = re.compile(r"[*?[]")
_QUOTED = re.compile(r"""^(["'])(.+)\1$""")  # As file managers copy a path.


def find_inputs(
    inputs: Iterable[PathLike], output: str, others: Counter[str], slices: Reading | None = None
) -> Iterator[tuple[str, int]]:
    """The absolute path of each input, and how many of its last parts lie below the folder that was given.

    What gpuseg wrote into an output folder is passed over. What is missing or cannot be listed is an input
    like any other, so that it gets a name and a cause when it fails. Files in folders that are not images are
    counted in ``others``, by suffix. With ``slices``, a folder of images that read so as planes is one input.
    """
    real_folder = functools.lru_cache(maxsize=256)(os.path.realpath)
    for path in expand_patterns(_expand_lists(inputs)):
        if os.path.isdir(path) and not is_zarr(path):
            yield from _images_below(os.path.realpath(path), output, others, slices)
            continue
        folder, name = os.path.split(path.rstrip(os.sep))
        source = os.path.join(real_folder(folder), name)
        hidden_image = is_image_name(name.lstrip(".")) and not name.startswith("._")
        clutter = is_record(name) or (is_clutter(name) and not hidden_image)
        if clutter or (_lies_in(source, output) and _is_output(source)):
            continue  # A shell pattern picked it up.
        yield source, 1


def _lies_in(path: str, folder: str) -> bool:
    """Whether an absolute path is ``folder`` or below it."""
    return (path + os.sep).startswith(os.path.join(folder, ""))


def _expand_lists(inputs: Iterable[PathLike]) -> Iterator[str]:
    for given in inputs:
        if not isinstance(given, str | os.PathLike) or given == "":
            raise TypeError(f"inputs holds {given!r}; pass paths of files or folders, or '@list.txt'")
        if not isinstance(given, str) or not given.startswith("@") or os.path.exists(given):
            yield os.fspath(given)
            continue
        with open(given[1:], encoding="utf-8-sig", errors="surrogateescape") as lines:
            for line in lines:
                if "\0" in line:
                    raise ValueError(f"{given[1:]} is not UTF-8 text; save it as UTF-8, one path per line")
                if line.strip():
                    yield _QUOTED.sub(r"\2", line.strip())


def expand_patterns(paths: Iterable[str]) -> Iterator[str]:
    """The matches of each pattern that a shell left as it was. Anything else stays, to be found or missed."""
    for path in paths:
        is_pattern = _WILDCARD.search(path) and not os.path.lexists(path)
        yield from (is_pattern and sorted(glob.glob(os.path.expanduser(path), recursive=True))) or [path]


def _images_below(
    root: str, output: str, others: Counter[str], slices: Reading | None
) -> Iterator[tuple[str, int]]:
    unlisted: list[OSError] = []
    output_folders = [output]
    for path, names in walk_folders(root, onerror=unlisted.append):
        real = os.path.realpath(path)
        if any(map(is_record, names)):
            output_folders.append(real)
        may_hold_outputs = any(_lies_in(real, known) for known in output_folders)
        depth = len(path.relative_to(root).parts)
        images = []
        for name in names:
            file = os.path.join(path, name)
            if may_hold_outputs and (is_record(name) or _is_output(file)):
                continue
            if is_image_name(name):
                images.append(file)
            else:
                suffix = os.path.splitext(name)[1].lower()
                others[suffix if suffix in others or len(others) < _MOST_SUFFIXES else ""] += 1
        if slices is not None and len(images) > 1 and _is_plane(images[0], slices):
            yield str(path), max(depth, 1)
        else:
            yield from ((file, depth + 1) for file in images)
    for error in unlisted:
        yield os.fspath(error.filename), 1


def _is_plane(path: str, reading: Reading) -> bool:
    """What cannot be opened fails later, with its cause. Axes that do not fit the file may be its folder's."""
    for axes in dict.fromkeys((reading.axes, None)):
        with suppress(OSError, ValueError), open_samples(path, Reading(axes, reading.series)) as samples:
            return samples.ndim == 2
    return False


def _is_output(path: str) -> bool:
    return (os.path.isfile(path) or is_zarr(path)) and read_kind(path) is not None
