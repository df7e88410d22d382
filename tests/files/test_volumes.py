"""Zarr, HDF5, NIfTI and MRC, against their own libraries."""

import gzip
import json
import shutil
import sys
import tracemalloc

import numpy as np
import pytest

from gpuseg import read_image
from gpuseg.core.box import Box
from gpuseg.files.grid import Grid, Reading
from gpuseg.files.images import open_image
from gpuseg.files.legend import Legend
from gpuseg.files.stamps import read_kind
from gpuseg.files.writers import open_writer, write_labels
from tests.files.notes import read_stamp

h5py, mrcfile, nibabel, zarr = map(pytest.importorskip, ("h5py", "mrcfile", "nibabel", "zarr"))

VOLUME = np.random.default_rng(0).integers(0, 3000, (7, 20, 24), np.int16)
LABELS = np.arange(VOLUME.size).reshape(VOLUME.shape) * 70 // 3
GRID = Grid(VOLUME.shape, "ZYX", (2.0, 0.5, 0.25), "µm")
CLASSES = Legend((0, 1, 2))
SCORES = np.eye(3, dtype=np.float32)[LABELS % 3]
AFFINE = np.array([[0, -0.5, 0, 9], [0.25, 0, 0, -4], [0, 0, 2, 7], [0, 0, 0, 1]])
every_format = pytest.mark.parametrize("name", ["a.ome.zarr", "a.h5", "a.nii", "a.nii.gz", "a.mrc"])


def check(path, expected, **reading):
    with open_image(path, Reading(**reading)) as image:
        for box in image.bounds.grid(13):
            np.testing.assert_array_equal(
                image.read(box), expected.reshape(*image.shape, -1)[box.slices], strict=True
            )
    np.testing.assert_array_equal(read_image(path, **reading), expected, strict=True)
    return image.grid


def by_its_library(path):
    if path.suffix == ".zarr":
        return zarr.open(path)["0"][...]
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file["labels"][...]
    return mrcfile.read(path) if path.suffix == ".mrc" else np.array(nibabel.load(path).dataobj).T


def correct_one_voxel(path):
    if path.suffix == ".zarr":
        zarr.open(path)["0"][0, 0, 0] = 9
    elif path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            file["labels"][0, 0, 0] = 9
    elif path.suffix == ".mrc":
        with mrcfile.open(path, "r+") as file:
            file.data[0, 0, 0] = 9
    else:
        old = nibabel.load(path, mmap=False)
        voxels = np.array(old.dataobj)
        voxels[0, 0, 0] = 9
        nibabel.save(nibabel.Nifti1Image(voxels, old.affine, old.header), path)


@every_format
@pytest.mark.parametrize("top", [200, 60_000, 10**7])
def test_ids_are_plain_numbers_whatever_the_boxes(tmp_path, name, top):
    labels = LABELS * top // LABELS.max()
    with open_writer("labels", tmp_path / name, GRID, chunks=(4, 8, 16)) as writer:
        for box in Box.whole(GRID.shape).grid((3, 9, 10)):
            writer.write(box, labels[box.slices])
    np.testing.assert_array_equal(by_its_library(tmp_path / name), labels)
    with open_image(tmp_path / name) as image:
        assert image.axes == "ZYX" and image.grid.spacing_in("µm") == pytest.approx(GRID.spacing)


@every_format
def test_a_corrected_output_loses_its_stamp(tmp_path, name):
    write_labels(tmp_path / name, LABELS % 3, GRID, CLASSES, stamp="old")
    write_labels(tmp_path / name, LABELS % 3, GRID, CLASSES, stamp="é")
    assert read_stamp(tmp_path / name) == "é"
    correct_one_voxel(tmp_path / name)
    assert (read_stamp(tmp_path / name), read_kind(tmp_path / name)) == (None, "labels")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mrc", "a.h5"])
def test_a_truncated_file_is_refused_and_is_not_up_to_date(tmp_path, name):
    path = tmp_path / name
    write_labels(path, VOLUME, GRID, stamp="whole")
    path.write_bytes(path.read_bytes()[:-300])
    assert read_stamp(path) == (None if name == "a.h5" else "")
    with pytest.raises(ValueError, match=f"{name}: the file is"):
        read_image(path)


@every_format
def test_a_failed_write_leaves_the_old_output_and_nothing_else(tmp_path, name):
    write_labels(tmp_path / name, LABELS, GRID, stamp="old")
    with (
        pytest.raises(ValueError, match="fewer pixels"),
        open_writer("labels", tmp_path / name, GRID) as writer,
    ):
        writer.write(Box.whole((1, 20, 24)), LABELS[:1])
    assert [path.name for path in tmp_path.iterdir()] == [name] and read_stamp(tmp_path / name) == "old"


@pytest.mark.parametrize("name", ["a.zarr", "a.h5", "a.nii.gz", "a.tif"])
@pytest.mark.parametrize("axes", ["YX", "ZYX", "TYX", "TZYX"])
def test_probabilities_come_back_with_their_axes(tmp_path, name, axes):
    scores = {"YX": SCORES[0], "TZYX": np.stack([SCORES, 1 - SCORES])}.get(axes, SCORES)
    grid = Grid(scores.shape[:-1], axes, (2.0, 0.5, 0.25)["Z" not in axes :], "nm")
    with open_writer("probabilities", tmp_path / name, grid, CLASSES) as writer:
        writer.write(Box.whole(grid.shape), scores)
    found = check(tmp_path / name, scores)
    assert found.axes == axes and found.spacing_in("nm") == pytest.approx(grid.spacing)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_in_and_out(tmp_path, version):
    ngff = pytest.importorskip("ngff_zarr")
    scale = {"z": 2.0, "y": 0.5, "x": 0.25}
    origin = {"z": 1.0, "y": -3.0, "x": 8.0}
    units = dict.fromkeys(scale, "nanometer")
    image = ngff.to_ngff_image(np.stack([VOLUME, -VOLUME]), list("czyx"), scale, origin, axes_units=units)
    ngff.to_ngff_zarr(
        str(tmp_path / "in.ome.zarr"), ngff.to_multiscales(image, [], chunks=8), version=version
    )
    grid = check(tmp_path / "in.ome.zarr", np.stack([VOLUME, -VOLUME], -1))
    write_labels(tmp_path / "a.ome.zarr", LABELS, grid)
    labels = ngff.from_ngff_zarr(str(tmp_path / "a.ome.zarr")).images[0]
    np.testing.assert_array_equal(labels.data, LABELS)
    assert (labels.scale, labels.translation, labels.axes_units) == (scale, origin, units)
    assert (tmp_path / "a.ome.zarr/zarr.json").exists() == (version == "0.5")


def test_levels_scenes_and_labels_of_an_ome_zarr(tmp_path):
    def pyramid(group, volume):
        levels = [
            {"path": f"s{k}", "coordinateTransformations": [{"type": "scale", "scale": [1, 2**k, 2**k]}]}
            for k in (0, 1)
        ]
        group.attrs["multiscales"] = [{"axes": [{"name": name} for name in "zyx"], "datasets": levels}]
        for k in (0, 1):
            group[f"s{k}"] = volume[:, :: 2**k, :: 2**k]

    root = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    pyramid(root.create_group("left"), VOLUME)
    pyramid(root["left"].create_group("labels").create_group("cells"), LABELS)
    assert check(tmp_path / "a.zarr", VOLUME[:, ::2, ::2], level=1).spacing == (1, 2, 2)
    check(tmp_path / "a.zarr", LABELS, series="left/labels/cells")
    pyramid(root.create_group("right"), -VOLUME)
    with pytest.raises(ValueError, match=r"--series.*0: 'left', 1: 'right'"):
        read_image(tmp_path / "a.zarr")
    check(tmp_path / "a.zarr", -VOLUME, series=1)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_plain_zarr_gives_a_plain_zarr(tmp_path, zarr_format):
    zarr.create_array(tmp_path / "in.zarr", data=VOLUME, chunks=(4, 8, 8), zarr_format=zarr_format)
    with pytest.raises(ValueError, match="--axes"):
        read_image(tmp_path / "in.zarr")
    write_labels(tmp_path / "a.zarr", LABELS, check(tmp_path / "in.zarr", VOLUME, axes="ZYX"), stamp="s")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "a.zarr", zarr_format=zarr_format), LABELS)
    assert read_stamp(tmp_path / "a.zarr") == "s" and read_image(tmp_path / "a.zarr").shape == GRID.shape


def test_boxes_with_halos_decode_each_chunk_once(tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "a.zarr", data=VOLUME, chunks=(4, 8, 8), dimension_names=list("zyx"))
    sizes = []
    read = zarr.Array.__getitem__
    monkeypatch.setattr(
        zarr.Array, "__getitem__", lambda *given: sizes.append((part := read(*given)).size) or part
    )
    with open_image(tmp_path / "a.zarr") as image:
        for box in image.bounds.grid(image.chunks):
            image.read(box.grown(1, image.bounds))
    assert sum(sizes) == VOLUME.size


def test_a_zarr_whose_temporary_was_deleted_is_not_committed(tmp_path):
    with (
        pytest.raises(ValueError, match="was deleted"),
        open_writer("labels", tmp_path / "a.zarr", GRID, chunks=(1, 20, 24)) as writer,
    ):
        for box in Box.whole(GRID.shape).grid(writer.chunks):
            shutil.rmtree(next(tmp_path.iterdir()))
            writer.write(box, LABELS[box.slices])
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
@pytest.mark.parametrize("window", [(1, 20, 24), (1, 7, 9)])
def test_deep_chunks_that_are_read_by_plane_are_decoded_once(tmp_path, monkeypatch, name, window):
    path = tmp_path / name
    if name == "a.zarr":
        zarr.create_array(path, data=VOLUME, chunks=(5, 8, 8))
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("a", data=VOLUME, chunks=(5, 8, 8), compression="gzip")
    monkeypatch.setattr("gpuseg.files.chunks.CACHE_BYTES", 2000)
    monkeypatch.setattr("gpuseg.files.chunks._PIECE_SIDE", 16)
    library = zarr.Array if name == "a.zarr" else h5py.Dataset
    decode = library.__getitem__
    times_decoded = np.zeros(VOLUME.shape, int)

    def counting(array, key):
        times_decoded[key] += 1
        return decode(array, key)

    monkeypatch.setattr(library, "__getitem__", counting)
    with open_image(path, Reading("ZYX")) as image:
        for box in image.bounds.grid(window):
            np.testing.assert_array_equal(image.read(box)[..., 0], VOLUME[box.slices])
    assert (times_decoded == 1).all()


@pytest.mark.parametrize("name", ["a.zarr", "a.h5", "a.tif"])
def test_writing_needs_memory_for_a_row_of_boxes(tmp_path, name):
    grid = Grid((256, 128, 256), "ZYX")
    block = np.full((8, 64, 256), 10**8, np.int32)
    with open_writer("labels", tmp_path / name, grid, chunks=block.shape) as writer:
        tracemalloc.start()
        for box in Box.whole(grid.shape).grid(block.shape):
            writer.write(box, block)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < grid.size


def test_hdf5_as_ilastik_and_fiji_describe_it(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        data = file.create_dataset("volume/data", data=VOLUME.T[..., None], chunks=(8, 8, 4, 1))
        data.attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "xyzc"]})
        data.attrs["element_size_um"] = GRID.spacing
        file["settings"] = [[1, 2, 3]]
    write_labels(tmp_path / "a.h5", LABELS, check(tmp_path / "in.h5", VOLUME))
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        np.testing.assert_array_equal(file["volume/data"], LABELS)
        assert tuple(file["volume/data"].attrs["element_size_um"]) == GRID.spacing
        file["second"] = VOLUME[0]
    with pytest.raises(ValueError, match=r"--series.*'second' \(20, 24\), 1: 'volume/data'"):
        read_image(tmp_path / "a.h5")
    check(tmp_path / "a.h5", VOLUME[0], series="/second")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("kind", ["Nifti1Image", "Nifti2Image"])
def test_nifti_keeps_its_affine_and_applies_its_scale(tmp_path, name, kind, monkeypatch):
    if kind == "Nifti2Image":
        monkeypatch.setattr("gpuseg.files.nifti.CACHE_BYTES", 0)
    scan = getattr(nibabel, kind)(VOLUME.T, AFFINE)
    scan.header.set_xyzt_units("mm")
    scan.header.set_slope_inter(0.5, -1024)
    nibabel.save(scan, tmp_path / name)
    grid = check(tmp_path / name, VOLUME * np.float32(0.5) - 1024)
    assert (grid.spacing, grid.unit) == (GRID.spacing, "mm")
    write_labels(tmp_path / "out" / name, LABELS, grid)
    labels = nibabel.load(tmp_path / "out" / name)
    np.testing.assert_array_equal(labels.get_fdata().T, LABELS)
    np.testing.assert_array_equal(labels.affine, AFFINE)
    with pytest.raises(ValueError, match="do not fit"):
        read_image(tmp_path / name, axes="XYZ")


def test_a_damaged_gzip_stream_is_refused_though_it_is_long_enough(tmp_path):
    data = gzip.compress(nibabel.Nifti1Image(VOLUME.T, AFFINE).to_bytes() + bytes(99))
    (tmp_path / "a.nii.gz").write_bytes(data[:-8] + bytes(4) + data[-4:])
    with pytest.raises(ValueError, match="CRC"):
        read_image(tmp_path / "a.nii.gz")


def test_mrc_keeps_its_voxel_size_and_origin(tmp_path):
    with mrcfile.new(tmp_path / "in.rec", VOLUME) as file:
        file.voxel_size = (13.48, 13.48, 20)
        file.header.origin = (1, 2, 3)
    grid = check(tmp_path / "in.rec", VOLUME)
    assert (grid.spacing, grid.unit) == ((20, 13.48, 13.48), "Å")
    write_labels(tmp_path / "a.mrc", LABELS, grid)
    with mrcfile.open(tmp_path / "a.mrc") as labels, mrcfile.open(tmp_path / "in.rec") as source:
        assert labels.voxel_size == source.voxel_size and labels.header.origin.tolist() == (1, 2, 3)
    assert mrcfile.validate(tmp_path / "a.mrc")
    with pytest.raises(ValueError, match=r"a\.mrc: MRC holds whole numbers up to"):
        write_labels(tmp_path / "a.mrc", LABELS + 2**25, grid)


@pytest.mark.parametrize("dtype", [">i2", "<f4"])
def test_mrc_as_microscopes_write_it(tmp_path, dtype):
    mrcfile.write(tmp_path / "a.mrc", VOLUME.astype(dtype))
    (tmp_path / "a.mrc").write_bytes((tmp_path / "a.mrc").read_bytes().replace(b"MAP ", bytes(4), 1))
    assert check(tmp_path / "a.mrc", VOLUME.astype(dtype[1:])).spacing is None


def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch):
    write_labels(tmp_path / "a.h5", LABELS)
    monkeypatch.setitem(sys.modules, "h5py", None)
    for use in (read_image, lambda path: write_labels(path, LABELS)):
        with pytest.raises(ValueError, match=r"a\.h5: .*gpuseg\[bio\]"):
            use(tmp_path / "a.h5")


def test_a_zarr_that_was_copied_without_its_hidden_files_says_so(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=VOLUME, zarr_format=2)
    (tmp_path / "a.zarr" / ".zarray").unlink()
    with pytest.raises(ValueError, match="hidden files"):
        read_image(tmp_path / "a.zarr")
