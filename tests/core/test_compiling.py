"""When compiled loops are loaded, and what happens if they cannot be cached."""

import os
import subprocess
import sys

from stockade.core.bulk import Workload


def test_small_blocks_add_up_and_single_rows_do_not():
    work = Workload(10_000, "a module that is not loaded")
    for _ in range(1000):
        work.add_rows(1, 100)
    seen = []
    for _ in range(4):
        seen.append(work.is_bulk)
        work.add_rows(40, 100)
    assert seen == [False, False, False, True]


def test_loaded_loops_suit_any_input():
    assert Workload(10_000, "sys").is_bulk


def test_a_cache_that_cannot_be_written_neither_stops_a_run_nor_revives_old_code(tmp_path):
    def run(factor, most_bytes):
        (tmp_path / "loop.py").write_text(
            f"from stockade.core.jit import compiled\n@compiled\ndef times(x):\n    return {factor} * x\n"
        )
        os.utime(tmp_path / "loop.py", (factor, factor))
        limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({most_bytes},) * 2)"
        command = [sys.executable, "-Bc", f"{limit}; import loop; print(loop.times(1))"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return int(subprocess.check_output(command, cwd=tmp_path, env=environment))

    assert run(2, 1 << 30) == 2
    assert run(3, 3000) == 3  # room for the cache's index, but not for the code
    assert run(3, 1 << 30) == 3
