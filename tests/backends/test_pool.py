import numpy as np

from gpuseg.backends.cpu import pool
from gpuseg.backends.cpu.pool import pooled_empty


def test_memory_is_used_again_only_once_every_view_is_gone():
    pool._idle.clear()
    first = pooled_empty((700, 500), np.int32)
    address = first.ctypes.data
    view = first[3:, ::2].view(np.float32).T
    del first
    second = pooled_empty((700, 500), np.int32)
    assert not np.shares_memory(second, view)
    del view
    assert pooled_empty((500, 690), np.float32).ctypes.data == address


def test_what_is_kept_is_bounded():
    arrays = [pooled_empty((1 << 22,), np.int32) for _ in range(20)]
    del arrays
    assert sum(map(len, pool._idle)) == 96 << 20
