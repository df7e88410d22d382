import numpy as np
import pytest
from PIL import Image

from gpuseg import read_image
from gpuseg.files import pictures
from gpuseg.files.images import open_image
from gpuseg.files.writers import write_labels

VOLUME = np.random.default_rng(0).integers(0, 256, (12, 20, 24), np.uint8)


def save(folder, names):
    for name, plane in zip(names, VOLUME, strict=False):
        Image.fromarray(plane).save(folder / name)


@pytest.mark.parametrize("name", ["scan 7_z{}.png", "{}.tif", "s{:04}.pgm"])
def test_slices_are_a_volume_in_natural_order(tmp_path, name):
    names = [name.format(5 * z) for z in range(12)]
    save(tmp_path, names)
    (tmp_path / "scan.log").touch()
    np.testing.assert_array_equal(read_image(tmp_path), VOLUME, strict=True)
    with open_image(tmp_path, threads=3) as image:
        assert (image.axes, image.files) == ("ZYX", tuple(str(tmp_path / name) for name in names))
        for box in image.bounds.grid((5, 9, 13)):
            np.testing.assert_array_equal(image.read(box)[..., 0], VOLUME[box.slices])


def test_the_output_of_a_volume_is_not_one_of_its_slices(tmp_path):
    save(tmp_path, [f"z{z}.png" for z in range(12)])
    write_labels(tmp_path / f"{tmp_path.name}.tif", VOLUME)
    np.testing.assert_array_equal(read_image(tmp_path), VOLUME)


def test_windows_decode_each_slice_once(tmp_path, monkeypatch):
    save(tmp_path, [f"{z}.png" for z in range(12)])
    decoded = []
    read = pictures.PictureSamples._read
    monkeypatch.setattr(pictures.PictureSamples, "_read", lambda *given: decoded.append(1) or read(*given))
    with open_image(tmp_path) as image:
        assert sum(int(image.read(box).sum()) for box in image.bounds.grid(5)) == VOLUME.sum()
    assert len(decoded) == 12


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no slices"),
        (["1.png", "2.png", "3.png", "5.png"], "between 3.png and 5.png"),
        (["z1_c1.png", "z1_c2.png", "z2_c1.png", "z2_c2.png"], "perhaps channels"),
        (["z1.png", "z2.png", "z1_mask.png"], "not slices of one series"),
        (["z1.png", "z1.tif", "z2.png", "z2.tif"], "not evenly numbered"),
        (["z1.png", "z1.tif"], "not evenly numbered"),
    ],
)
def test_what_is_no_series_of_slices_is_refused(tmp_path, names, cause):
    save(tmp_path, names)
    with pytest.raises(ValueError, match=cause):
        read_image(tmp_path)


def test_a_slice_of_another_form_is_named(tmp_path):
    save(tmp_path, ["1.png", "2.png"])
    Image.fromarray(VOLUME[0].astype(np.uint16)).save(tmp_path / "3.png")
    with pytest.raises(ValueError, match=r"3\.png: the slice is uint16 .* but 1\.png is uint8"):
        read_image(tmp_path)
