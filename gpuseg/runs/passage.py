"""One input on its way from its file to its outputs, in pieces: planes, or the tiles of a huge image."""

import errno
import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuseg.core.box import Box
from gpuseg.files.images import open_image
from gpuseg.files.overlay import display_limits, draw_overlay
from gpuseg.files.stamps import read_stamp
from gpuseg.files.writers import open_writer
from gpuseg.runs.jobs import TILE, Engine, Maps
from gpuseg.runs.record import Outcome, explain, failure, raise_if_interrupt
from gpuseg.runs.resume import Task, check_replaceable, digest_of, stamp_of, state_of

_SMALL_BYTES = 2 << 20  # A file this small is decoded as it is opened, without waiting for room in memory.
_HUGE_BYTES = 1 << 28  # A plane that takes more, with its maps, goes tile by tile if the job can.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_PIPELINE_NAME = re.compile(r"^(images\[\d+\]|source)(?= )")


@dataclass(slots=True)
class Piece:
    passage: "Passage"
    index: int
    image: Any = None
    maps: Maps | None = None
    limits: Any = None


class Passage:
    """Reads one input and writes its outputs, on any threads. An error becomes its outcome.

    Only errors that would meet every other input too, such as a full disk, are raised.
    """

    def __init__(self, task: Task, engine: Engine, recipe: str) -> None:
        self.source, self._targets = task
        self.names = tuple(kind for kind in self._targets if kind != "overlay")
        self.outcome: Outcome | None = None
        self._engine = engine
        self._recipe = recipe
        self._started = time.perf_counter()
        self._digest = ""
        self.decoded: np.ndarray | None = None
        self._reading, self._writing = threading.Lock(), threading.Condition()
        self._input, self._outputs = ExitStack(), ExitStack()
        self._writers: dict[str, Any] = {}
        self._n_read = self._n_written = 0

    @property
    def share(self) -> float:
        return self._n_written / self.n_pieces

    def open(self) -> "Passage":
        """Read the header, and decide how the file will be cut into pieces."""
        self._started = time.perf_counter()
        with self.guard():
            self._state = state_of(self.source)
            self._image = self._input.enter_context(
                open_image(self.source, max_pixels=self._engine.max_pixels)
            )
            image = self._image
            self._planes = [plane for _, plane in image.sections(2)]
            height, width = image.shape[-2:]
            legend = self._engine.legend
            n_scores = len(legend.classes) if legend and "probabilities" in self.names else 0
            image_bytes = height * width * image.n_channels * image.dtype.itemsize
            plane_bytes = image_bytes + 4 * height * width * (len(self._targets) + n_scores)
            self.tiled = self._engine.tiles is not None and plane_bytes > _HUGE_BYTES
            n_tiles = math.ceil(height / TILE) * math.ceil(width / TILE) if self.tiled else 1
            self.n_pieces, self.piece_bytes = len(self._planes) * n_tiles, plane_bytes // n_tiles
            self._boxes = image.bounds.grid(
                (1,) * (image.ndim - 2) + ((TILE, TILE) if self.tiled else (height, width))
            )
            if self.n_pieces == 1 and image_bytes <= _SMALL_BYTES and not self.tiled:
                self.decoded = self._read(0)
        return self

    def decode(self, piece: Piece) -> Piece:
        """Fill in the image of a plane."""
        with self.guard(), self._reading:
            if not self.outcome:
                piece.image = self._read(piece.index) if self.decoded is None else self.decoded
                self.decoded = None
        return piece

    def tiles(self) -> Iterator[Piece]:
        """The tiles of each plane in turn, with their maps."""
        assert self._engine.tiles is not None
        with self.guard():
            self._digest = digest_of(self.source)
            index = 0
            for source in self._planes:
                limits = display_limits(source) if "overlay" in self._targets else None
                for top, left, maps in self._engine.tiles(source, self.names):
                    if self.outcome:
                        return
                    box = Box((top, left), (top + TILE, left + TILE)).overlap(source.bounds)
                    image = source.read(box) if limits is not None else None
                    yield Piece(self, index, image, maps, limits)
                    index += 1

    def write(self, piece: Piece) -> "Passage":
        """Add a piece to the outputs, after those before it. The last piece gives the outputs their names."""
        with self.guard():
            maps = dict(piece.maps or {})
            if len(maps) > 1 and (blank := maps["labels"] == (-1 if self._engine.legend else 0)).any():
                # The pipelines score 0 where there is no data, which a file would show as a measurement.
                for kind in maps.keys() - {"labels"}:
                    maps[kind] = np.where(blank.T, np.float32(np.nan), maps[kind].T).T
            if "overlay" in self._targets:
                maps["overlay"] = draw_overlay(piece.image, maps["labels"], self._engine.legend, piece.limits)
            with self._writing:
                self._writing.wait_for(lambda: self.outcome or self._n_written == piece.index)
                if not self.outcome:
                    self._add(maps)
                self._writing.notify_all()
        return self

    def fail(self, error: BaseException | str) -> None:
        cause = _PIPELINE_NAME.sub("image", explain(error))
        if read_stamp(self._targets["labels"]) is not None:
            cause += f" ({self._targets['labels']} is from an earlier run)"
        with self._writing:
            self.outcome = self.outcome or failure(self.source, cause, time.perf_counter() - self._started)
            self._writing.notify_all()

    def close(self) -> None:
        """Let go of the input, and discard outputs that are not complete."""
        with self._reading:
            self._input.close()
        with self._writing, suppress(Exception), self._outputs:
            raise InterruptedError  # A writer whose block ends in an error leaves no file.

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A decoder may raise anything on a damaged file.
            raise_if_interrupt(error)
            self.fail(error)
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                raise OSError(error.errno, error.strerror, self._targets["labels"]) from error

    def _read(self, plane: int) -> np.ndarray:
        self._digest = self._digest or digest_of(self.source)
        image = self._planes[plane].read(self._planes[plane].bounds)
        image = image[..., 0] if image.shape[2] == 1 else image
        self._n_read += 1
        if self._n_read == self.n_pieces:
            self._input.close()
        return image

    def _add(self, maps: Maps) -> None:
        box = next(self._boxes)
        for kind, target in self._targets.items():
            if kind not in self._writers:
                stamp = stamp_of(kind, self._recipe, self._digest, self._state)
                writer = open_writer(
                    kind, target, self._image.grid, self._engine.legend, stamp, chunks=(TILE, TILE)
                )
                self._writers[kind] = self._outputs.enter_context(writer)
            self._writers[kind].write(box, maps[kind].reshape(box.shape + maps[kind].shape[2:]))
        self._n_written += 1
        if self._n_written == self.n_pieces:
            if state_of(self.source) != self._state:
                raise ValueError("it changed while it was being read; run the command again")
            for target in self._targets.values():
                check_replaceable(target, self.source)
            self._outputs.close()
            self._writers.clear()
            seconds = time.perf_counter() - self._started
            self.outcome = Outcome(self.source, "done", tuple(self._targets.values()), seconds)
