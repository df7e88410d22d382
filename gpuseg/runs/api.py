"""Data set runs from Python: what the commands ``segment`` and ``predict`` call."""

import os
from collections.abc import Iterable
from typing import Any

from gpuseg.core.arguments import whole_number
from gpuseg.files.errors import PathLike
from gpuseg.runs.jobs import PredictJob, SegmentJob
from gpuseg.runs.record import Summary
from gpuseg.runs.resume import digest_of
from gpuseg.runs.runner import run


def segment(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    preset: str = "default",
    n_regions: int | None = None,
    min_size: int | None = None,
    **options: Any,
) -> Summary:
    """Segment image files into a folder of label files, leaving alone those that are up to date.

    Parameters
    ----------
    inputs : path or iterable of paths
        Files, folders (searched recursively), or ``"@list.txt"`` with one path on each line.
    output : path
        The folder for the outputs and the record. It is made if need be.
    preset, n_regions, min_size
        As in :func:`gpuseg.segment`.
    save : iterable of str, optional
        Any of ``"overlay"``, ``"confidence"`` and ``"boundaries"``, each saved in a folder of that name.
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
    n_regions = None if n_regions is None else whole_number(n_regions, "n_regions", 1)
    min_size = None if min_size is None else whole_number(min_size, "min_size", 0)
    return run(SegmentJob(preset, n_regions, min_size), inputs, output, **options)


def predict(
    model: PathLike, inputs: PathLike | Iterable[PathLike], output: PathLike, **options: Any
) -> Summary:
    """Classify the pixels of image files into a folder of label files. Huge images go tile by tile.

    Parameters
    ----------
    model : path
        A file that :meth:`gpuseg.PixelClassifier.save` or ``gpuseg train`` wrote.
    save : iterable of str, optional
        Any of ``"overlay"``, ``"probabilities"`` and ``"confidence"``.
    inputs, output, device, threads, workers, scheduler, shard, progress
        As in :func:`gpuseg.runs.segment`, which also describes the result.
    """
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"model is a {type(model).__name__}; pass the path that the model was saved to")
    path = os.path.realpath(model)
    return run(PredictJob(path, digest_of(path)), inputs, output, **options)
