"""Scores of a segmentation against the truth. Each is ``metric(labels, truth)``, on either device."""

from gpuseg.metrics.classes import ClassScores, accuracy, class_scores, dice, iou, pool_classes
from gpuseg.metrics.matching import ObjectScores, matching, pool_objects
from gpuseg.metrics.regions import (
    RegionScores,
    anmi,
    covering,
    nmi,
    ods,
    ois,
    pool_regions,
    rand_index,
    region_scores,
    variation_of_information,
)
from gpuseg.metrics.similarity import cc, sam, ssim, uqi

__all__ = [
    "ClassScores",
    "ObjectScores",
    "RegionScores",
    "accuracy",
    "anmi",
    "cc",
    "class_scores",
    "covering",
    "dice",
    "iou",
    "matching",
    "nmi",
    "ods",
    "ois",
    "pool_classes",
    "pool_objects",
    "pool_regions",
    "rand_index",
    "region_scores",
    "sam",
    "ssim",
    "uqi",
    "variation_of_information",
]
