"""Open images in napari, and train a model by painting on them."""

import argparse
import math
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuseg.cli.options import add_reading_options, add_spacing_option, reading_of

if TYPE_CHECKING:
    from gpuseg.files.grid import Reading
    from gpuseg.files.images import OpenImage

_WHOLE_BYTES = 1 << 30  # A larger image is read as it is looked at.
_TILE = 1024
_OVERVIEW_SIDE = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE", help="a file, or a folder of slices")
    add_spacing_option(parser)
    add_reading_options(parser)


def run(options: argparse.Namespace) -> int:
    if find_spec("napari") is None:
        raise ValueError("painting needs napari; install gpuseg's extra 'napari'")
    with ExitStack() as files:
        layers = [_layer(path, options, files) for path in options.images]

        import napari

        viewer = napari.Viewer(title="gpuseg")
        for data, settings in layers:
            viewer.add_image(data, **settings)
        viewer.window.add_plugin_dock_widget("gpuseg", "Paint")[1].paint_here()
        viewer.reset_view()
        napari.run()
    return 0


def _layer(path: Path, options: argparse.Namespace, files: ExitStack) -> tuple[Any, dict[str, Any]]:
    """The data of an image's layer, and its settings."""
    from gpuseg.core.axes import as_spacing
    from gpuseg.files.images import open_image
    from gpuseg.napari.layers import CHANNELS_FIRST

    reading = reading_of(options)
    image = files.enter_context(open_image(path, reading))
    is_rgb = image.n_channels == 3 and image.dtype == "uint8"
    channels_first = image.n_channels > 1 and not is_rgb
    levels = _pyramid(image, reading, files)
    if channels_first:
        levels = [level.transpose(image.ndim, *range(image.ndim)) for level in levels]
    elif not is_rgb:
        levels = [level[..., 0] for level in levels]
    spacing = as_spacing(options.spacing, min(image.ndim, 3)) or image.spacing or ()
    settings = {
        "name": path.name,
        "rgb": is_rgb,
        "multiscale": len(levels) > 1,
        "scale": (1.0,) * (image.ndim + channels_first - len(spacing)) + spacing,
        "metadata": {"path": str(path), "options": _repeated(options), CHANNELS_FIRST: channels_first},
    }
    return levels if len(levels) > 1 else levels[0], settings


def _pyramid(image: "OpenImage", reading: "Reading", files: ExitStack) -> list[Any]:
    """The pixels, channels last. A large plane comes with the file's smaller levels, and then with samples."""
    from dataclasses import replace

    from gpuseg.files.images import open_image

    levels = [_pixels(image)]
    while max(levels[-1].shape[-3:-1]) > _OVERVIEW_SIDE:
        try:
            smaller = replace(reading, level=(reading.level or 0) + len(levels))
            level = _pixels(files.enter_context(open_image(image.path, smaller)))
        except ValueError:  # The file has no such level.
            level = levels[-1]
        levels.append(level if level.size < levels[-1].size else levels[-1][..., ::4, ::4, :])
    return levels


def _pixels(image: "OpenImage") -> Any:
    import dask.array

    from gpuseg.core.box import Box

    shape = (*image.shape, image.n_channels)
    if math.prod(shape) * image.dtype.itemsize <= _WHOLE_BYTES:
        return image.read(image.bounds)

    def read(block_info: Any = None) -> Any:
        *spans, _ = block_info[None]["array-location"]
        return image.read(Box(*zip(*spans, strict=True)))

    tile = (*(1,) * (image.ndim - 2), _TILE, _TILE, -1)
    chunks = dask.array.core.normalize_chunks(tile, shape)
    return dask.array.map_blocks(read, chunks=chunks, dtype=image.dtype, name=f"gpuseg-{id(image)}")


def _repeated(options: argparse.Namespace) -> list[str]:
    """The options with which ``gpuseg predict`` reads files in the same way."""
    given = {name: getattr(options, name) for name in ("axes", "series", "level", "bands", "nodata")}
    given["spacing"] = options.spacing and ",".join(map(str, options.spacing))
    return [f"--{name}={value}" for name, value in given.items() if value is not None]
