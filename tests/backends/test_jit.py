import os
import subprocess
import sys
from pathlib import Path

CODE = """
import numpy as np
from gpuseg.backends.cpu.cells import gather_cells
from gpuseg.backends.cpu.hierarchy import cut_joins
for function, arguments in ((cut_joins, (np.array([[0, 2]]), 3)), (gather_cells, (np.array([5, 5]),) * 2))[:{}]:
    print(np.ravel(function(*arguments)), sum(function.stats.cache_hits.values()))
"""


def test_a_new_process_loads_cached_code_and_can_still_compile(tmp_path):
    def run(n_functions):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        line = [sys.executable, "-c", CODE.format(n_functions)]
        return subprocess.check_output(line, cwd=Path(__file__).parents[2], env=environment, text=True)

    assert run(1) == "[0 1 0] 0\n"
    assert run(2) == "[0 1 0] 1\n[ 0  0 10  0] 0\n"
