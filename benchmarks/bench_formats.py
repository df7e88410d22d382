"""Reading maps, TIFF stacks and volumes, each against the library that it goes through."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.harness import Suite, make_image
from gpuseg import read_image

Case = tuple[Path, str, Callable[[Path], np.ndarray]]
"""A file, its library, and how that reads it in the order of ``read_image``."""


def run(suite: Suite) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for case, shape, kind in suite.cases():
            if kind == "photo":
                _compare(suite, case, _pictures(suite, folder, make_image(kind, shape)))
        side = suite.size(256, 32)
        volume = np.stack([make_image("photo", (side, side), z % 4)[:, :, 0] for z in range(side)])
        _compare(suite, f"{side}^3", _volumes(suite, folder, volume.astype(np.uint16)))
        _pages(suite, folder / "pages.tif", suite.size(5_000 if suite.quick else 50_000, 300))


def _compare(suite: Suite, case: str, files: Iterator[Case]) -> None:
    for path, library, read in files:
        np.testing.assert_array_equal(read_image(path), read(path))
        task = f"read_image {path.name}"
        suite.time(task, case, "gpuseg", partial(read_image, path, threads=suite.threads))
        suite.time(task, case, library, partial(read, path))


def _pictures(suite: Suite, folder: Path, image: np.ndarray) -> Iterator[Case]:
    for name, options in (("plain.tif", {}), ("tiled.tif", {"tile": (256, 256), "compression": "zlib"})):
        tifffile.imwrite(folder / name, image, **options)
        yield folder / name, "tifffile", partial(tifffile.imread, maxworkers=suite.threads)
    if not (rasterio := suite.peer("rasterio")):
        return

    def read(path: Path) -> np.ndarray:
        with rasterio.open(path) as file:
            return np.moveaxis(file.read(), 0, -1)

    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    height, width, count = image.shape
    for name, driver in (("geo.tif", "GTiff"), ("cog.tif", "COG")):
        with rasterio.open(
            folder / name, "w", driver, width, height, count, dtype=image.dtype, **place
        ) as file:
            file.write(np.moveaxis(image, -1, 0))
        yield folder / name, "rasterio", read


def _volumes(suite: Suite, folder: Path, volume: np.ndarray) -> Iterator[Case]:
    tifffile.imwrite(folder / "stack.tif", volume, compression="zlib")
    yield folder / "stack.tif", "tifffile", partial(tifffile.imread, maxworkers=suite.threads)
    if zarr := suite.peer("zarr"):
        zarr.create_array(
            folder / "volume.zarr", data=volume, chunks=(64, 64, 64), dimension_names=list("zyx")
        )
        yield folder / "volume.zarr", "zarr", lambda path: zarr.open(path, mode="r")[...]
    if h5py := suite.peer("h5py"):

        def read(path: Path) -> np.ndarray:
            with h5py.File(path) as file:
                return file["data"][...]

        with h5py.File(folder / "volume.h5", "w") as file:
            file.create_dataset("data", data=volume, compression="gzip").attrs["axes"] = "zyx"
        yield folder / "volume.h5", "h5py", read
    if nibabel := suite.peer("nibabel"):
        nibabel.save(nibabel.Nifti1Image(volume.T, np.eye(4)), folder / "volume.nii.gz")
        yield folder / "volume.nii.gz", "nibabel", lambda path: np.asarray(nibabel.load(path).dataobj).T
    if mrcfile := suite.peer("mrcfile"):
        mrcfile.write(folder / "volume.mrc", volume)
        yield folder / "volume.mrc", "mrcfile", mrcfile.read


def _pages(suite: Suite, path: Path, most: int) -> None:
    """Pages that were appended one by one. Five times as many should take five times as long."""
    for count in (most // 5, most):
        with tifffile.TiffWriter(path) as tiff:
            for page in range(count):
                tiff.write(np.full((16, 16), page, np.uint16))
        assert read_image(path)[:, 0, 0].tolist() == list(range(count))
        suite.time("read_image pages.tif", f"{count:,} pages of 16x16", "gpuseg", partial(read_image, path))
