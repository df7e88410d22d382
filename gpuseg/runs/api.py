"""Data set runs from Python: what the commands ``segment`` and ``predict`` call."""

import os
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import numpy as np

from gpuseg.core.arguments import whole_number
from gpuseg.core.axes import as_spacing
from gpuseg.files.errors import PathLike
from gpuseg.files.grid import Reading
from gpuseg.runs.identity import digest_of
from gpuseg.runs.record import Summary
from gpuseg.runs.runner import run


def segment(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    preset: str = "default",
    n_regions: int | None = None,
    min_size: int | None = None,
    size: float | None = None,
    solver: str = "auto",
    ndim: int = 2,
    **options: Any,
) -> Summary:
    """Segment image files into a folder of label files, leaving alone those that are up to date.

    Parameters
    ----------
    inputs : path or iterable of paths
        Files, folders (searched recursively), patterns, or ``"@list.txt"`` with one path on each line.
    output : path
        The folder for the outputs and the record. It is made if need be.
    preset, n_regions, min_size, size, solver
        As in :func:`gpuseg.segment`.
    ndim : {2, 3}
        With 2, stacks go plane by plane. With 3 they are volumes, and so is a folder of slices.
    spacing : sequence of float, optional
        The size of a pixel along each axis, in place of the files' own.
    axes, series, level, bands, nodata
        As in :func:`gpuseg.read_image`.
    save : iterable of str, optional
        Any of ``"overlay"``, ``"confidence"``, ``"boundaries"``, ``"table"`` and ``"polygons"``, each saved in a
        folder of that name.
    overwrite : bool, optional
        Replace outputs that came from another input or another command. Otherwise their input fails.
    device : str, optional
        ``"auto"``, ``"cpu"``, ``"cuda"``, ``"cuda:N"``, or ``"cuda:all"`` for a worker on every GPU.
    threads : int, optional
        Threads for each process. By default the cores are shared out among the workers.
    workers : int, optional
        The number of worker processes to start. They import the calling script, so it needs a
        ``if __name__ == "__main__":`` guard.
    scheduler : str, optional
        The address of a Dask scheduler whose workers see the same files under the same paths.
    shard : (int, int), optional
        ``(I, N)`` does share I of N. Count from 0 to N - 1 or from 1 to N.
    progress : Progress, optional
        Hears of each input as it ends.

    Returns
    -------
    Summary
        The totals. An input that fails is counted and listed there, and raises nothing.

    Raises
    ------
    ValueError, TypeError
        If an argument is wrong, or there is no image among the inputs.
    OSError
        If the run cannot go on, as on a full disk. Calling again resumes it.
    """
    from gpuseg.consensus.request import as_request
    from gpuseg.runs.segmenting import SegmentJob

    request = as_request(preset, n_regions, min_size, size, solver)
    ndim = whole_number(ndim, "ndim", 2, 3)
    if ndim == 3 and preset == "paper":
        raise ValueError("ndim is 3, which the paper preset does not take; use the default preset")
    return run(SegmentJob(request, ndim, **_take_reading(options)), inputs, output, **options)


def predict(
    model: PathLike,
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    on_shift: str | None = None,
    split: int | str | None = None,
    **options: Any,
) -> Summary:
    """Classify the pixels of image files into a folder of label files. Huge images go tile by tile.

    Parameters
    ----------
    model : path
        A file that ``gpuseg train``, a ``PixelClassifier`` or an ``ObjectSegmenter`` saved.
    on_shift : {"refuse", "match", "accept"}, optional
        As in the model's own ``predict``, and with its default.
    split : int or str, optional
        The value, colour or name of a class, whose objects are written in place of the classes.
    save : iterable of str, optional
        Any of ``"overlay"``, ``"probabilities"``, ``"confidence"``, ``"table"`` and ``"polygons"``.
    inputs, output, **options
        As in :func:`gpuseg.runs.segment` from ``spacing`` on, which also describes the result.
    """
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"model is a {type(model).__name__}; pass the path that the model was saved to")
    from gpuseg.runs.predicting import PredictJob

    path = os.path.realpath(model)
    split = split if split is None or isinstance(split, str) else whole_number(split, "split", 0)
    job = PredictJob(path, digest_of([path]), on_shift, split, **_take_reading(options))
    return run(job, inputs, output, **options)


def _take_reading(options: dict[str, Any]) -> dict[str, Any]:
    """Take out the options that say how files are read, as the fields of a job."""
    reading = Reading(**{field.name: options.pop(field.name, None) for field in fields(Reading)})
    spacing = options.pop("spacing", None)
    return {"reading": reading, "spacing": as_spacing(spacing, min(np.size(spacing), 3))}
