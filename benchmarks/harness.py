"""What every benchmark shares: its settings, its inputs, the timer and the rows of its results."""

import importlib
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from scipy import ndimage

from gpuseg.backends import Device

SIZES = {"small": (64, 64), "usual": (321, 481), "large": (4096, 4096)}
TOY_SIZES = {"small": (24, 24), "usual": (33, 45), "large": (48, 56)}
KINDS = ("photo", "noise", "flat")
_SAMPLES = ("astronaut", "coffee", "chelsea", "rocket")

T = TypeVar("T")


@dataclass
class Suite:
    """The settings of one run, and the rows that it has gathered."""

    device: Device
    threads: int
    quick: bool = False
    data: Path | None = None
    toy: bool = False
    """Tiny inputs and single calls, which only show that a benchmark runs."""
    import_module: Callable[[str], Any] = importlib.import_module
    """Where peers come from."""
    after_row: Callable[[], None] = lambda: None
    rows: list[dict[str, Any]] = field(default_factory=list)
    missing: set[str] = field(default_factory=set)

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that put a gpuseg call on the device under test."""
        return {"device": self.device, "threads": self.threads}

    def size(self, real: T, toy: T) -> T:
        """A size or a count that is not one of ``SIZES``."""
        return toy if self.toy else real

    def cases(self) -> Iterator[tuple[str, tuple[int, int], str]]:
        """(name, shape, kind) of each input; the quick form has noise and flat at the usual size only."""
        for size, shape in SIZES.items():
            for kind in KINDS:
                if not self.quick or kind == "photo" or size == "usual":
                    yield f"{kind} {shape[1]}x{shape[0]}", shape, kind

    def peer(self, module: str) -> Any:
        """A peer's module, or None after noting that it is missing."""
        try:
            return self.import_module(module)
        except ImportError:
            self.missing.add(module.partition(".")[0])
            return None

    def time(self, task: str, case: str, tool: str, call: Callable[[], Any], **extra: Any) -> float:
        """Record the first call, then the median and range of warm calls; return the median in seconds.

        ``tool`` is ``"gpuseg"`` for the product on the device under test, and anything else for a peer. Rows
        with the same ``task`` and ``case`` are compared. A call that takes seconds is not repeated.
        """
        budget = 0 if self.toy else 0.15 if self.quick else 1.0
        first = self._once(call)
        warm = [first] if self.toy or (first > 3 and tool != "gpuseg") else [self._once(call)]
        while len(warm) < 200 and sum(warm) < (budget if len(warm) >= 3 else 4 * budget):
            warm.append(self._once(call))
        median = statistics.median(warm)
        self.record(task, case, tool, seconds=median, low=min(warm), high=max(warm), first=first, **extra)
        return median

    def record(self, task: str, case: str, tool: str, **values: Any) -> None:
        """Record figures that are not a plain timing, such as scores or peak memory."""
        self.rows.append({"task": task, "case": case, "tool": tool, "threads": self.threads, **values})
        shown = ", ".join(f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in values.items())
        print(f"{task} | {case} | {tool} | {shown}", flush=True)
        self.after_row()

    def _once(self, call: Callable[[], Any]) -> float:
        start = time.perf_counter()
        call()
        if self.on_gpu:
            self.peer("cupy").cuda.Device().synchronize()
        return time.perf_counter() - start


def make_image(kind: str, shape: tuple[int, int], index: int = 0) -> np.ndarray:
    """An RGB uint8 image. Photographs are scikit-image samples: cropped when small, a mosaic when large."""
    height, width = shape
    if kind == "flat":
        return np.full((height, width, 3), 100 + index % 100, np.uint8)
    if kind == "noise":
        return np.random.default_rng(index).integers(0, 256, (height, width, 3), np.uint8)
    sample = getattr(importlib.import_module("skimage.data"), _SAMPLES[index % len(_SAMPLES)])()
    shift = 7 * (index // len(_SAMPLES)) % 97 + max(0, (200 - height) // 2)
    grow = [(0, max(0, length + shift - have)) for length, have in zip(shape, sample.shape, strict=False)]
    mosaic = np.pad(sample, [*grow, (0, 0)], mode="symmetric")
    return np.ascontiguousarray(mosaic[shift : shift + height, shift : shift + width])


def make_volume(side: int) -> np.ndarray:
    """Two phases of blobs under noise, as in tomography."""
    rng = np.random.default_rng(0)
    blobs = ndimage.gaussian_filter(rng.standard_normal((side,) * 3), 3) > 0
    return blobs + 0.15 * rng.standard_normal(blobs.shape)
