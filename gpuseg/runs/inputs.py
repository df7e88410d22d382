"""From files, folders and ``@list`` files to the images of a run."""

import functools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from gpuseg.files.errors import PathLike
from gpuseg.files.finding import is_clutter, is_image_name, walk_folders
from gpuseg.files.stamps import read_kind
from gpuseg.runs.record import is_record

_MOST_SUFFIXES = 100
_QUOTED = re.compile(r"""^(["'])(.+)\1$""")  # As file managers copy a path.


def find_inputs(inputs: Iterable[PathLike], output: str, others: Counter[str]) -> Iterator[tuple[str, int]]:
    """The absolute path of each input, and how many of its last parts lie below the folder that was given.

    What gpuseg wrote into an output folder is passed over. What is missing or cannot be listed is an input
    like any other, so that it gets a name and a cause when it fails. Files in folders that are not images are
    counted in ``others``, by suffix.
    """
    real_folder = functools.lru_cache(maxsize=256)(os.path.realpath)
    for path in _expand_lists(inputs):
        if os.path.isdir(path):
            yield from _images_below(os.path.realpath(path), output, others)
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


def _images_below(root: str, output: str, others: Counter[str]) -> Iterator[tuple[str, int]]:
    unlisted: list[OSError] = []
    output_folders = [output]
    for path, names in walk_folders(root, onerror=unlisted.append):
        folder, real = os.path.join(path, ""), os.path.realpath(path)
        if any(map(is_record, names)):
            output_folders.append(real)
        may_hold_outputs = any(_lies_in(real, known) for known in output_folders)
        depth = len(path.relative_to(root).parts) + 1
        for name in names:
            if is_image_name(name):
                if not (may_hold_outputs and _is_output(folder + name)):
                    yield folder + name, depth
            elif not is_record(name):
                suffix = os.path.splitext(name)[1].lower()
                others[suffix if suffix in others or len(others) < _MOST_SUFFIXES else ""] += 1
    for error in unlisted:
        yield os.fspath(error.filename), 1


def _is_output(path: str) -> bool:
    return os.path.isfile(path) and read_kind(path) is not None
