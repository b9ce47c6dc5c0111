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


def test_another_process_compiles_ahead_on_a_first_run_only(tmp_path):
    (tmp_path / "first.py").write_text("from stockade.core.jit import compiled\n@compiled\ndef one():\n    return 1\n")
    (tmp_path / "second.py").write_text("from stockade.core.jit import compiled\n@compiled\ndef two():\n    return 2\n")
    (tmp_path / "ahead.py").write_text("import second\nsecond.two()\nopen('starts', 'a').write('started')\n")
    (tmp_path / "job.py").write_text(
        "import first, second\n"
        "from stockade.core.compiling_ahead import compiling_ahead\n"
        "with compiling_ahead('ahead', sign='first'):\n"
        "    first.one()\n"
        "print(second.two(), len(second.two.stats.cache_hits))\n"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for _ in range(2):
        assert subprocess.check_output([sys.executable, "job.py"], cwd=tmp_path, env=environment).split() == [
            b"2",
            b"1",
        ]
        assert (tmp_path / "starts").read_text() == "started"
