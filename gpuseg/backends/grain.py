"""How large a piece of work should be on each device. Algorithms ask for these numbers, never for the device."""

import math
from typing import NamedTuple


class Grain(NamedTuple):
    """On a CPU a piece stays in the cache. On a GPU it fills the device, and launches and waits are few."""

    block_pixels: int
    """What goes at once through work that keeps many values for each pixel, such as features."""
    block_width: int
    """The most columns of such a block."""
    sweep_pixels: int
    """What goes at once through work that keeps a few values for each pixel, such as counting."""
    tile_side: int
    """The side of the largest square tile that is worth reading with one halo."""
    batch_pixels: int
    """Small images are gathered up to this many pixels."""
    batch_images: int
    """The images that it takes to fill the device, where each is a long chain of dependent steps."""
    few_pixels: int
    """Below this, working on every pixel costs less than finding those that need it."""
    right_hand_sides: float
    """The systems that an iterative solver takes in the time of one."""
    has_own_memory: bool
    """Whether the host must wait, and copy, to read a result."""


CPU_GRAIN = Grain(
    block_pixels=1 << 15,
    block_width=512,
    sweep_pixels=1 << 17,
    tile_side=1024,
    batch_pixels=1 << 17,
    batch_images=1,
    few_pixels=1 << 13,
    right_hand_sides=8,
    has_own_memory=False,
)
GPU_GRAIN = Grain(
    block_pixels=1 << 21,
    block_width=4096,
    sweep_pixels=1 << 25,
    tile_side=4096,
    batch_pixels=1 << 21,
    batch_images=64,
    few_pixels=1 << 20,
    right_hand_sides=math.inf,
    has_own_memory=True,
)
