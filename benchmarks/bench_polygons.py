"""How much of a land-cover map is right after training on a few polygons."""

import tempfile
from pathlib import Path

import gpuseg
from benchmarks.harness import Suite
from benchmarks.stack_model import can_train
from gpuseg.cli import main


def run(suite: Suite) -> None:
    if suite.data is None or not can_train(suite) or not suite.peer("pyogrio"):
        return
    scene = suite.data / "landsat" / "stack6.tif"
    polygons = scene.with_name("landsat96_polygons.shp")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gpuseg")
        options = ["--field", "id", "--device", str(suite.device), "--threads", str(suite.threads)]
        if main(["train", str(scene), str(polygons), "-o", str(path), *options]):
            raise RuntimeError("training on the polygons failed")
        labels = gpuseg.PixelClassifier.load(path, **suite.options).predict(gpuseg.read_image(scene))
    truth = gpuseg.read_labels(scene.with_name("strata.tif"))
    # The scene has data on a part of the map only.
    accuracy = gpuseg.metrics.accuracy(labels, truth, mask=labels >= 0)
    suite.record("Land cover from polygons", "landsat, 34 polygons", "gpuseg", accuracy=accuracy)
