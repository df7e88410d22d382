"""One input on its way from its file to its outputs, in pieces: whole units, or the boxes of huge ones."""

import errno
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from gpuseg.core.box import Box
from gpuseg.core.source import Source, held_in_memory
from gpuseg.execute.failures import raise_if_interrupt
from gpuseg.files.finding import TABLES
from gpuseg.files.overlay import Limits, display_limits
from gpuseg.files.stamps import read_note
from gpuseg.runs.identity import digest_of, state_of
from gpuseg.runs.jobs import Engine, Maps, Share
from gpuseg.runs.outputs import Outputs
from gpuseg.runs.record import Outcome, explain, failure
from gpuseg.runs.reopened import Reopened
from gpuseg.runs.resume import Task

_SMALL_BYTES = 2 << 20  # A file this small is decoded as it is opened, without waiting for room in memory.
_HUGE_BYTES = 1 << 28  # A unit that takes more, with its maps, goes box by box if the job can.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
_PIPELINE_NAME = re.compile(r"^(images\[\d+\]|source)(?= )")


@dataclass(slots=True)
class Piece:
    task: "OpenTask"
    rank: int
    index: tuple[int, ...]
    """Of its unit in the input."""
    box: Box
    """In its unit."""
    pixels: Source | None = None
    maps: Maps | None = None
    limits: Limits | None = None


class OpenTask:
    """Reads one input and writes its outputs, on any threads. An error becomes its outcome.

    Only errors that would meet every other input too, such as a full disk, are raised.
    """

    def __init__(self, task: Task, engine: Engine) -> None:
        self.task = task
        self.names = tuple(kind for kind in task.targets if kind not in ("overlay", *TABLES))
        self.outcome: Outcome | None = None
        self._engine = engine
        self._started = time.perf_counter()
        self._input = ExitStack()
        self._reading = threading.Lock()
        self._digest = ""
        self._decoded: Source | None = None
        self._writing = threading.Condition()
        self._outputs: Outputs | None = None
        self._n_writers = 0
        self._n_pieces_written = 0
        self._n_pixels_written = 0
        self._highest: dict[tuple[int, ...], int] = {}

    @property
    def share(self) -> float:
        return self._n_pixels_written / self._image.bounds.size

    def open(self) -> "OpenTask":
        """Read the header, and decide how the input will be cut into pieces."""
        self._started = time.perf_counter()
        engine = self._engine
        with self._guard():
            image = self._image = self._input.enter_context(engine.open(self.task.source))
            self._state = state_of(image.files)
            self._units = dict(image.sections(engine.unit_ndim(image)))
            unit = next(iter(self._units.values()))
            n_scores = len(engine.legend.classes) if engine.legend and "probabilities" in self.names else 0
            image_bytes = image.n_channels * image.dtype.itemsize
            self._pixel_bytes = image_bytes + 4 * (len(self.task.targets) + n_scores)
            is_huge = unit.bounds.size * self._pixel_bytes > _HUGE_BYTES
            self.in_boxes = is_huge and engine.has_boxes(unit, self.names)
            if not self.in_boxes and image.bounds.size * image_bytes <= _SMALL_BYTES:
                self._decoded = self._read(image)
        return self

    def units(self) -> Iterator[Piece]:
        """A piece for each unit, still to be decoded."""
        return (
            Piece(self, rank, index, unit.bounds) for rank, (index, unit) in enumerate(self._units.items())
        )

    def weigh(self, piece: Piece) -> int:
        return piece.box.size * self._pixel_bytes

    def is_decoded(self) -> bool:
        return self._decoded is not None

    def decode(self, piece: Piece) -> Piece:
        with self._guard(), self._reading:
            if not self.outcome:
                decoded = self._decoded
                piece.pixels = (
                    decoded.section(piece.index) if decoded else self._read(self._units[piece.index])
                )
        return piece

    def boxes(self, share: Share | None) -> Iterator[Piece]:
        """The boxes of each unit in turn, with their maps."""
        with self._guard():
            self._digest = digest_of(self._image.files)
            image = self._image if share is None else Reopened(self._engine.job, self._image, self._state)
            rank = 0
            for index, unit in self._units.items():
                limits = display_limits(unit) if "overlay" in self.task.targets else None
                for box, maps in self._engine.boxes(image.section(index), self.names, share):
                    if self.outcome:
                        return
                    yield Piece(self, rank, index, box, unit if limits else None, maps, limits)
                    rank += 1

    def write(self, piece: Piece) -> "OpenTask":
        """Add a piece to the outputs. The last one gives them their names."""
        assert piece.maps is not None
        lead = (1,) * len(piece.index)
        box = Box(piece.index + piece.box.start, tuple(at + 1 for at in piece.index) + piece.box.stop)
        maps = {name: array.reshape(lead + array.shape) for name, array in piece.maps.items()}
        with self._guard(), self._outputs_in_use() as outputs:
            if outputs is None:
                return self
            pixels = piece.pixels.read(piece.box) if piece.pixels and "overlay" in self.task.targets else None
            outputs.write_rasters(box, maps, pixels, piece.limits)
            highest = int(maps["labels"].max())
            with self._writing:
                self._writing.wait_for(lambda: self.outcome or self._n_pieces_written == piece.rank)
                if not self.outcome:
                    outputs.write_tables(box, maps["labels"])
                    self._count(piece, highest, outputs)
        return self

    def fail(self, error: BaseException | str) -> None:
        cause = _PIPELINE_NAME.sub("image", explain(error))
        labels = self.task.targets["labels"]
        if "labels" in self.task.replaces and read_note(labels) is not None:
            cause += f" ({labels} is from an earlier run)"
        with self._writing:
            self.outcome = self.outcome or failure(
                self.task.source, cause, time.perf_counter() - self._started
            )
            self._writing.notify_all()

    def close(self) -> None:
        """Let go of the input, and discard outputs that are not complete."""
        with self._writing:
            self._writing.wait_for(lambda: not self._n_writers)
            if self._outputs is not None:
                self._outputs.discard()
        with self._reading:
            self._input.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A decoder may raise anything on a damaged file.
            raise_if_interrupt(error)
            self.fail(error)
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                raise OSError(error.errno, error.strerror, self.task.targets["labels"]) from error

    @contextmanager
    def _outputs_in_use(self) -> Iterator[Outputs | None]:
        """The outputs, which are not discarded meanwhile; None if the task has failed."""
        with self._writing:
            if self._outputs is None and not self.outcome:
                self._outputs = Outputs(self.task, self._engine, self._image, self._digest, self._state)
            outputs = None if self.outcome else self._outputs
            self._n_writers += 1
        try:
            yield outputs
        finally:
            with self._writing:
                self._n_writers -= 1
                self._writing.notify_all()

    def _read(self, source: Source) -> Source:
        self._digest = self._digest or digest_of(self._image.files)
        return held_in_memory(source)

    def _count(self, piece: Piece, highest: int, outputs: Outputs) -> None:
        self._highest[piece.index] = max(highest, self._highest.get(piece.index, highest))
        self._n_pieces_written += 1
        self._n_pixels_written += piece.box.size
        if self._n_pixels_written == self._image.bounds.size:
            outputs.commit()
            self.outcome = self._success()

    def _success(self) -> Outcome:
        engine = self._engine
        notes = []
        if left_out := self._image.left_out:
            notes.append(f"bands with no data anywhere were left out: {', '.join(map(str, left_out))}")
        if max(self._highest.values()) == engine.no_data:
            notes.append("no pixel has data, so none is labelled; if that is wrong, pass --nodata or --bands")
        count = sum(max(highest, 0) for highest in self._highest.values())
        return Outcome(
            self.task.source,
            "done",
            tuple(self.task.targets.values()),
            time.perf_counter() - self._started,
            n_regions=None if engine.content == "classes" else count,
            replaced=bool(self.task.replaces),
            notes=tuple(notes),
        )
