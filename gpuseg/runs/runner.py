"""The runner that ``segment`` and ``predict`` share."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice

from gpuseg.core.arguments import whole_number
from gpuseg.execute.overlap import Stage
from gpuseg.files.errors import PathLike
from gpuseg.runs.inputs import find_inputs
from gpuseg.runs.jobs import Job
from gpuseg.runs.plan import Plan
from gpuseg.runs.record import Outcome, Progress, Record, Summary
from gpuseg.runs.resume import Task, Triage, sweep
from gpuseg.runs.workers import Workers

_TRIAGE_CHUNK = 64


def run(
    job: Job,
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    save: str | Iterable[str] = (),
    overwrite: bool = False,
    device: str = "auto",
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    shard: tuple[int, int] | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Take every input that is not up to date through ``job``. :func:`segment` describes the arguments."""
    shard = _checked_shard(shard)
    folder = os.path.realpath(output)
    if not os.fspath(output) or (os.path.exists(folder) and not os.path.isdir(folder)):
        raise ValueError(f"output is {os.fspath(output)!r}, which is not a folder; pass a folder, old or new")
    inputs = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    others: Counter[str] = Counter()
    with ExitStack() as resources:
        team = Workers(job, device, threads, workers, scheduler, resources)
        engine = team.engine
        kinds = _kinds(save, engine.extras)
        found = find_inputs(inputs, folder, others, engine.reading if engine.ndim == 3 else None)
        plan = resources.enter_context(closing(Plan(found, folder, engine.suffix)))
        _check_any_input(plan)

        os.makedirs(folder, exist_ok=True)
        record = resources.enter_context(closing(Record(folder, shard)))
        plan.settle(_ignores_case(record), shard)
        _sweep(plan, record)
        if team.are_other_processes:
            resources.callback(_sweep, plan, record)  # For the workers that die.

        summary = Summary(team.description, record.path, len(plan), passed_over=dict(others.most_common()))
        ledger = _Ledger(record, summary, progress or Progress())
        # One thread keeps this off the device's path. More would only fight over the interpreter lock.
        sorting = resources.enter_context(closing(Stage(int(engine.backend.threads > 1), "triage")))
        entries = iter(plan)
        chunks = iter(lambda: list(islice(entries, _TRIAGE_CHUNK)), [])
        sorted_chunks = sorting.map(Triage(plan, engine, kinds, bool(overwrite)), chunks, 4)
        team.run(ledger.tasks_among(chain.from_iterable(sorted_chunks)), ledger, summary)
    return summary


def _sweep(plan: Plan, record: Record) -> None:
    with record.alone() as is_alone:
        sweep(plan, is_alone)


class _Ledger(Progress):
    """Puts each outcome in the record and the totals, then passes it on."""

    def __init__(self, record: Record, summary: Summary, listener: Progress) -> None:
        self._record = record
        self._summary = summary
        self._listener = listener
        listener.start(summary)

    def advance(self, share: float) -> None:
        self._listener.advance(share)

    def finish(self, outcome: Outcome) -> None:
        self._record.add(outcome)
        self._summary.count(outcome)
        self._listener.finish(outcome)

    def tasks_among(self, items: Iterable[Task | Outcome]) -> Iterator[Task]:
        for item in items:
            if isinstance(item, Task):
                yield item
            else:
                self.finish(item)


def _kinds(save: str | Iterable[str], extras: tuple[str, ...]) -> list[str]:
    names = (
        [name.strip() for name in save.split(",") if name.strip()] if isinstance(save, str) else list(save)
    )
    for name in names:
        if name not in ("labels", *extras):
            raise ValueError(f"save holds {name!r}; pass any of {', '.join(extras)}")
    return ["labels", *(kind for kind in extras if kind in names)]


def _checked_shard(shard: tuple[int, int] | None) -> tuple[int, int] | None:
    if shard is None:
        return None
    if not isinstance(shard, tuple | list) or len(shard) != 2:
        raise TypeError(f"shard is {shard!r}; pass (I, N) for share I of N")
    count = whole_number(shard[1], "N in shard I/N", 1)
    return whole_number(shard[0], f"I in shard I/{count}", 0, count), count


def _check_any_input(plan: Plan) -> None:
    if len(plan) == 0:
        raise ValueError(
            "inputs hold no image that is not an output of gpuseg; "
            "pass image files such as PNG, JPEG, TIFF, Zarr or .npy, or folders with such files in them"
        )


def _ignores_case(record: Record) -> bool:
    """Whether the output folder takes upper and lower case for the same."""
    return record.path.with_name(record.path.name.upper()).exists()
