"""Tuning the C allocator, which only a process of gpuseg's own may do: the command, and the workers it starts."""


def keep_freed_memory() -> None:
    """Have glibc keep blocks of up to 31 MiB for reuse, where it would fault their pages in again for each image.

    It raises its threshold to the size of the largest block that has been freed: see M_MMAP_THRESHOLD in mallopt(3).
    """
    bytes(31 << 20)
