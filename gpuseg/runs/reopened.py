"""An input that can travel to another process, where it is opened again."""

import functools
from contextlib import AbstractContextManager

import numpy as np

from gpuseg.backends import resolve
from gpuseg.core.box import Box
from gpuseg.core.source import Source
from gpuseg.files.images import OpenImage
from gpuseg.runs.jobs import Job


class Reopened(Source):
    def __init__(self, job: Job, image: OpenImage, state: str) -> None:
        self.describe_like(image)
        self._key = (job, str(image.path), state)

    def read(self, box: Box) -> np.ndarray:
        return _opened(*self._key)[1].read(box)


@functools.lru_cache(maxsize=2)
def _opened(job: Job, path: str, state: str) -> tuple[AbstractContextManager[OpenImage], OpenImage]:
    """A file in this state stays open for as long as its context is kept."""
    context = job.start(resolve("cpu", 1)).open(path)
    return context, context.__enter__()
