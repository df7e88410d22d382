"""The short scripts that people write in place of gpuseg's commands. Each imports only what it needs.

``python -m benchmarks.peer_commands NAME THREADS ARGUMENT...`` runs one.
"""

import itertools
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The paper's ensemble. Importing it from gpuseg would charge the peers for gpuseg's start.
SIGMAS, SCALES, MIN_SIZE = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9), (150, 300, 500, 700), 1500


def segment_opencv(threads: int, source: str, output: str, n_members: str) -> None:
    """Only the members of the ensemble, of which the last is saved. That is less than ``segment`` does."""
    import cv2

    def member(image, sigma, scale):
        return cv2.ximgproc.segmentation.createGraphSegmentation(sigma, scale, MIN_SIZE).processImage(image)

    _members(threads, source, output, int(n_members), cv2.imread, member, cv2.imwrite)


def segment_skimage(threads: int, source: str, output: str, n_members: str) -> None:
    from skimage.io import imread, imsave
    from skimage.segmentation import felzenszwalb

    def member(image, sigma, scale):
        return felzenszwalb(image, scale, sigma, MIN_SIZE)

    _members(threads, source, output, int(n_members), imread, member, imsave)


def train(threads: int, images: str, masks: str, model: str) -> None:
    """scikit-image's recipe for trainable segmentation: multiscale features and a random forest."""
    import numpy as np
    from skimage.io import imread
    from sklearn.ensemble import RandomForestClassifier

    features, labels = [], []
    for image, mask in zip(_files(images), map(imread, _files(masks)), strict=True):
        features.append(_features(imread(image))[mask > 0])
        labels.append(mask[mask > 0])
    forest = RandomForestClassifier(100, n_jobs=threads, random_state=0)
    Path(model).write_bytes(pickle.dumps(forest.fit(np.concatenate(features), np.concatenate(labels))))


def predict(threads: int, model: str, source: str, output: str) -> None:
    from skimage.io import imread, imsave

    forest = pickle.loads(Path(model).read_bytes()).set_params(n_jobs=threads)
    Path(output).mkdir(exist_ok=True)
    for path in _files(source):
        features = _features(imread(path))
        labels = forest.predict(features.reshape(-1, features.shape[2])).reshape(features.shape[:2])
        imsave(Path(output, f"{path.stem}.png"), labels, check_contrast=False)


def evaluate(threads: int, predictions: str, truths: str) -> None:
    """The five of ``evaluate``'s eleven scores that scikit-image and scikit-learn have between them."""
    import numpy as np
    from PIL import Image
    from skimage.metrics import structural_similarity, variation_of_information
    from sklearn.metrics import jaccard_score, normalized_mutual_info_score, rand_score

    def scores(*paths):
        said, true = (np.asarray(Image.open(path)) for path in paths)
        flat = true.ravel(), said.ravel()
        return (
            normalized_mutual_info_score(*flat, average_method="geometric"),
            rand_score(*flat),
            variation_of_information(true, said).sum(),
            jaccard_score(*flat, average="macro"),
            structural_similarity(true, said),
        )

    with ThreadPoolExecutor(threads) as pool:
        print(np.mean(list(pool.map(scores, _files(predictions), _files(truths))), axis=0))


def _members(threads, source, output, n_members, read, member, write) -> None:
    grid = list(itertools.product(SIGMAS, SCALES))[-n_members:]
    Path(output).mkdir(exist_ok=True)
    with ThreadPoolExecutor(threads) as pool:
        images = ((path, read(str(path))) for path in _files(source))
        work = [(path, [pool.submit(member, image, *pair) for pair in grid]) for path, image in images]
        for path, futures in work:
            maps = [future.result() for future in futures]
            write(str(Path(output, f"{path.stem}.png")), maps[-1].astype("uint16"))


def _features(image):
    from skimage.feature import multiscale_basic_features

    return multiscale_basic_features(image, sigma_min=1, sigma_max=16, channel_axis=-1)


def _files(path: str) -> list[Path]:
    return sorted(Path(path).iterdir()) if Path(path).is_dir() else [Path(path)]


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:])
