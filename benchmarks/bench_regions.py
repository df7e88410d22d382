"""Fine regions beside their peers: speed, seams, a huge scene, and with ``--data`` accuracy."""

import functools
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.segmentation import slic

import gpuseg
from benchmarks import region_peers as peers
from benchmarks.commands import device_flags, peak_megabytes
from benchmarks.harness import Suite, make_image
from gpuseg.core.source import as_source
from gpuseg.regions.goal import tile_shape

_SIZE = 500
_COUNTS = {"bsds": (400, 1000), "dubai": (400, 1000), "lucchi": (400, 1000, 4000)}
_TUNING_STEPS = {"bsds": 20, "dubai": 3, "lucchi": 1}
_FILE_TILE = 512


def run(suite: Suite) -> None:
    speed(suite)
    if not suite.toy:
        seams(suite)
        huge_scene(suite)
    if suite.data:
        accuracy(suite)


def speed(suite: Suite) -> None:
    task = f"regions of {_SIZE} pixels"
    images = {name: make_image(kind, shape) for name, shape, kind in suite.cases()}
    shape = suite.size((96, 128, 128) if suite.quick else (256, 256, 256), (6, 20, 20))
    images["volume {2}x{1}x{0}".format(*shape)] = _volume(shape)[..., None]
    shepherd = suite.peer("pyshepseg.shepseg")
    for case, image in images.items():
        n_pixels = image[..., 0].size
        timed = functools.partial(suite.time, task, case, megapixels=n_pixels / 1e6)
        timed(
            "gpuseg", functools.partial(gpuseg.segment, image, size=_SIZE, channel_axis=-1, **suite.options)
        )
        timed("scikit-image SLIC", functools.partial(slic, image, max(n_pixels // _SIZE, 1)))
        if shepherd and case.startswith("photo"):
            bands = np.ascontiguousarray(np.moveaxis(image, -1, 0))
            timed(
                "pyshepseg",
                functools.partial(shepherd.doShepherdSegmentation, bands, minSegmentSize=_SIZE // 3),
            )


def seams(suite: Suite) -> None:
    """How likely a boundary is on the edges of tiles, and on the likeliest line near them, over elsewhere."""
    side = 3200 if suite.quick else 6400
    photo = _tilted_mosaic(side)
    cases = {
        "photo": photo,
        "flat": make_image("flat", (side, side)),
        "volume": _volume((200, 270, 270))[..., None],
    }
    for case, image in cases.items():
        result = gpuseg.segment(image, size=_SIZE, channel_axis=-1, **suite.options)
        on_edges, near_edges = [], []
        for axis, step in enumerate(tile_shape(as_source(image, -1))):
            differs = np.diff(result.labels, axis=axis) != 0
            rates = differs.mean(axis=tuple(set(range(differs.ndim)) - {axis}))
            edges = np.arange(step - 1, len(rates), step)
            on_edges += list(rates[edges])
            near_edges += list(rates.take(edges[:, None] + np.arange(-60, 61), mode="clip"))
        usual = np.mean(near_edges)
        suite.record(
            "seams",
            case,
            "gpuseg",
            on_edges=float(np.mean(on_edges) / usual),
            likeliest_line=float(np.mean(near_edges, axis=0).max() / usual),
            mean_size=result.labels.size / result.n_regions,
        )


def huge_scene(suite: Suite) -> None:
    """The command, from tiled TIFF to tiled TIFF."""
    side = 6000 if suite.quick else 30_000
    mosaic = make_image("photo", (2 * _FILE_TILE, 2 * _FILE_TILE))
    corners = range(0, side, _FILE_TILE)
    tiles = (
        np.roll(mosaic, (-top, -left), (0, 1))[:_FILE_TILE, :_FILE_TILE]
        for top in corners
        for left in corners
    )
    with tempfile.TemporaryDirectory() as name:
        scene = Path(name) / "scene.tif"
        layout = {"shape": (side, side, 3), "dtype": np.uint8, "tile": (_FILE_TILE, _FILE_TILE)}
        suite.peer("tifffile").imwrite(scene, tiles, **layout, photometric="rgb", bigtiff=True)
        start = time.perf_counter()
        peak = peak_megabytes(
            "segment", scene, "--size", _SIZE, "-o", Path(name) / "out", *device_flags(suite)
        )
        seconds = time.perf_counter() - start
    suite.record(
        "regions from TIFF to TIFF",
        f"{side}x{side}",
        "gpuseg",
        seconds=seconds,
        megapixels=side**2 / 1e6,
        peak_megabytes=peak,
    )


def accuracy(suite: Suite, tools: tuple[str, ...] = tuple(peers.PEERS)) -> None:
    """Each peer is tuned on the training examples. On each test example, gpuseg makes as many regions as it did."""
    assert suite.data
    for name, counts in _COUNTS.items():
        training = list(
            peers.examples(suite.data, name, True, _TUNING_STEPS[name] * (3 if suite.quick else 1))
        )
        for tool in tools:
            if (name == "lucchi" and tool != "SLIC") or (tool == "Shepherd" and not peers.shepherd_module()):
                continue
            divide = peers.tuned(tool, training, round(np.sqrt(counts[0] * counts[-1])))
            for count in counts:
                rows = []
                for example in peers.examples(suite.data, name, False, 5 if suite.quick else 1):
                    theirs, n_regions = peers.error_at(
                        functools.partial(divide, example), example.truths, count
                    )
                    axis = None if example.is_volume else -1
                    ours = gpuseg.segment(
                        example.image, n_regions=n_regions, channel_axis=axis, **suite.options
                    )
                    rows.append((theirs, peers.achievable_error(ours.labels, example.truths), n_regions))
                theirs, own, n_regions = np.mean(rows, axis=0).tolist()
                suite.record(
                    "error of the achievable accuracy",
                    f"{name}, {count} regions",
                    peers.shepherd_module() if tool == "Shepherd" else tool,
                    error=theirs,
                    gpuseg_error=own,
                    regions=n_regions,
                    settings=str(divide.keywords),
                )


def _volume(shape: tuple[int, ...]) -> np.ndarray:
    noise = np.random.default_rng(0).random(shape, np.float32)
    return ndimage.gaussian_filter(noise, 2) * 4 + noise / 20


def _tilted_mosaic(side: int) -> np.ndarray:
    """A photograph, mirrored again and again along lines that follow no row or column."""
    rotation = np.array([[0.96, 0.28], [-0.28, 0.96]])
    bands = np.moveaxis(make_image("photo", (512, 512)), -1, 0)
    tilt = functools.partial(ndimage.affine_transform, output_shape=(side, side), order=1, mode="mirror")
    return np.dstack([tilt(band, rotation) for band in bands])
