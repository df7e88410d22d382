"""The default preset: a consensus of Felzenszwalb segmentations that were each merged by appearance."""
