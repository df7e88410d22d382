"""The work of one device: reading, computing and writing overlap, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np

from gpuseg.backends import Backend
from gpuseg.execute.overlap import ahead
from gpuseg.runs.jobs import Engine, Maps
from gpuseg.runs.passage import Passage, Piece
from gpuseg.runs.record import Progress, raise_if_interrupt
from gpuseg.runs.resume import Task

# A GPU takes its images by the hundred, so a whole batch is read, and another written, while it works.
_GPU_WINDOW = 256
_MOST_FILE_THREADS = 16
_WINDOW_BYTES = 1 << 30


class Stream:
    """Takes tasks through an engine, and tells ``progress`` the outcome of each."""

    def __init__(self, engine: Engine, backend: Backend, recipe: str, progress: Progress) -> None:
        self._engine = engine
        self._recipe = recipe
        self._progress = progress
        self._window = _GPU_WINDOW if backend.kind == "cuda" else 2 * backend.threads + 2
        n_threads = min(backend.threads, _MOST_FILE_THREADS)
        self._readers = ThreadPoolExecutor(n_threads, "gpuseg-read")
        self._writers = ThreadPoolExecutor(n_threads, "gpuseg-write")
        self._under_way: dict[Passage, None] = {}

    def run(self, tasks: Iterable[Task]) -> None:
        try:
            opened = ahead(Passage.open, map(self._admit, tasks), self._readers, self._window)
            sound = (passage for passage in opened if not self._settle(passage))
            for (names, tiled), group in groupby(sound, lambda passage: (passage.names, passage.tiled)):
                if not tiled:
                    self._write(self._planes(group, names), self._window)
                    continue
                for passage in group:
                    self._write(passage.tiles(), min(self._window, 32))
                    self._settle(passage)
        finally:
            for passage in self._under_way:
                passage.fail("it was interrupted")  # This wakes pieces that wait for their turn.
            for pool in (self._readers, self._writers):
                pool.shutdown(cancel_futures=True)
            for passage in self._under_way:
                passage.close()

    def _admit(self, task: Task) -> Passage:
        passage = Passage(task, self._engine, self._recipe)
        self._under_way[passage] = None
        return passage

    def _settle(self, passage: Passage) -> bool:
        """Whether a passage has ended. The first time that it is found so, its outcome is reported."""
        outcome = passage.outcome
        if outcome and passage in self._under_way:
            passage.close()
            del self._under_way[passage]
            self._progress.finish(outcome)
        return outcome is not None

    def _planes(self, passages: Iterable[Passage], names: tuple[str, ...]) -> Iterator[Piece]:
        planes = (Piece(passage, index) for passage in passages for index in range(passage.n_pieces))
        decoded = ahead(
            _decode,
            planes,
            self._readers,
            self._window,
            weigh=_weigh,
            budget=_WINDOW_BYTES,
            quick=_is_decoded,
        )
        sound = (piece for piece in decoded if not self._settle(piece.passage))
        computed = _compute(lambda images: self._engine.images(images, names), sound)
        return (piece for piece in computed if not self._settle(piece.passage))

    def _write(self, pieces: Iterable[Piece], window: int) -> None:
        written = ahead(
            _write, pieces, self._writers, window, weigh=_weigh, budget=_WINDOW_BYTES, prompt=True
        )
        for passage in written:
            if not self._settle(passage):
                self._progress.advance(passage.share)


def _decode(piece: Piece) -> Piece:
    return piece.passage.decode(piece)


def _is_decoded(piece: Piece) -> bool:
    return piece.passage.decoded is not None


def _write(piece: Piece) -> Passage:
    return piece.passage.write(piece)


def _weigh(piece: Piece) -> int:
    return piece.passage.piece_bytes


def _compute(
    apply: Callable[[Iterable[np.ndarray]], Iterable[Maps]], pieces: Iterator[Piece]
) -> Iterator[Piece]:
    """Each piece with its maps. When a batch raises, it is halved until the piece at fault is alone."""
    pending: deque[Piece] = deque()
    raised_upstream: list[Exception] = []

    def feed() -> Iterator[np.ndarray]:
        try:
            for piece in pieces:
                pending.append(piece)
                yield piece.image
        except Exception as error:  # No image is to blame for this.
            raised_upstream.append(error)

    while not raised_upstream:
        try:
            for maps in apply(feed()):
                pending[0].maps = maps
                yield pending.popleft()
            break
        except Exception as error:
            raise_if_interrupt(error)
            if not pending:
                raise
            if len(pending) == 1:
                pending[0].passage.fail(error)
        # Outside the handler, the traceback no longer holds the batch's device memory.
        suspects = [pending.popleft() for _ in range(len(pending))]
        if len(suspects) == 1:
            yield suspects[0]
        else:
            yield from _compute(apply, iter(suspects[: len(suspects) // 2]))
            yield from _compute(apply, iter(suspects[len(suspects) // 2 :]))
    if raised_upstream:
        raise raised_upstream[0]
