"""What ``gpuseg doctor --check`` runs: every kernel, pipeline and learner, on a device against the CPU.

A check is a function of a :class:`~gpuseg.check.scene.Scene` and a backend, under the decorator
:func:`~gpuseg.check.rules.check`, in ``blocks.py`` or ``pipelines.py``.
"""
