"""The work of one device: reading, computing and writing overlap, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from gpuseg.execute.failures import isolate_failures
from gpuseg.execute.overlap import Stage
from gpuseg.runs.jobs import Engine, Share
from gpuseg.runs.open_task import OpenTask, Piece
from gpuseg.runs.record import Progress
from gpuseg.runs.resume import Task

_MOST_FILE_THREADS = 16
_MOST_FILES_OPEN = 256
_WINDOW_BYTES = 1 << 30
_BOX_WINDOW_BYTES = 1 << 28


class Stream:
    """Takes tasks through an engine, and tells ``progress`` the outcome of each.

    The boxes of a huge input are computed through ``share``, if there is one. With ``hand_back``, such an input is
    not worked on, but passed to that.
    """

    def __init__(
        self,
        engine: Engine,
        progress: Progress,
        share: Share | None = None,
        hand_back: Callable[[Task], None] | None = None,
    ) -> None:
        backend = engine.backend
        self._engine = engine
        self._progress = progress
        self._share = share
        self._hand_back = hand_back
        # Whole batches are read, and others written, while the device works.
        self._window = min(2 * (backend.count_streams() + 1) * backend.grain.batch_images, _MOST_FILES_OPEN)
        n_threads = 0 if backend.threads == 1 else min(backend.threads, _MOST_FILE_THREADS)
        self._readers = Stage(n_threads, "read")
        self._writers = Stage(n_threads, "write")
        self._under_way: dict[OpenTask, None] = {}

    def run(self, tasks: Iterable[Task]) -> None:
        try:
            opened = self._readers.map(OpenTask.open, map(self._admit, tasks), self._window)
            sound = (task for task in opened if not self._settle(task))
            for (names, in_boxes), group in groupby(sound, lambda task: (task.names, task.in_boxes)):
                if in_boxes:
                    for task in group:
                        self._run_in_boxes(task)
                else:
                    self._write(self._compute(self._decode(group), names), _WINDOW_BYTES)
        finally:
            for task in self._under_way:
                task.fail("it was interrupted")  # This wakes pieces that wait for their turn.
            self._readers.close()
            self._writers.close()
            for task in self._under_way:
                task.close()

    def _decode(self, tasks: Iterable[OpenTask]) -> Iterator[Piece]:
        decoded = self._readers.map(
            lambda piece: piece.task.decode(piece),
            (piece for task in tasks for piece in task.units()),
            self._window,
            weigh=_weigh,
            budget=_WINDOW_BYTES,
            quick=lambda piece: piece.task.is_decoded(),
        )
        return (piece for piece in decoded if not self._settle(piece.task))

    def _compute(self, pieces: Iterable[Piece], names: tuple[str, ...]) -> Iterator[Piece]:
        def apply(batch: Iterable[Piece]) -> Iterable:
            return self._engine.images((piece.pixels for piece in batch if piece.pixels), names)

        for piece, result in isolate_failures(apply, pieces):
            if isinstance(result, Exception):
                piece.task.fail(result)
            else:
                piece.maps = result
            if not self._settle(piece.task):
                yield piece

    def _write(self, pieces: Iterable[Piece], budget: int) -> None:
        written = self._writers.map(
            lambda piece: piece.task.write(piece),
            pieces,
            self._window,
            weigh=_weigh,
            budget=budget,
            prompt=True,
        )
        for task in written:
            if not self._settle(task):
                self._progress.advance(task.share)

    def _run_in_boxes(self, task: OpenTask) -> None:
        if self._hand_back is not None and self._engine.can_share:
            task.close()
            del self._under_way[task]
            self._hand_back(task.task)
            return
        self._write(task.boxes(self._share), _BOX_WINDOW_BYTES)
        self._settle(task)

    def _admit(self, task: Task) -> OpenTask:
        opened = OpenTask(task, self._engine)
        self._under_way[opened] = None
        return opened

    def _settle(self, task: OpenTask) -> bool:
        """Whether a task has ended. The first time that it is found so, its outcome is reported."""
        outcome = task.outcome
        if outcome and task in self._under_way:
            task.close()
            del self._under_way[task]
            self._progress.finish(outcome)
        return outcome is not None


def _weigh(piece: Piece) -> int:
    return piece.task.weigh(piece)
