"""What every benchmark shares: options, clocks, peak memory and Markdown tables."""

import argparse
import atexit
import compileall
import multiprocessing
import re
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
_tables = {}  # the lines of each table printed so far, by its title


def options(description, parts=(), **defaults):
    """`--data DIR`, the names of the parts to run, and one option for each default."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public data sets")
    parser.add_argument("--write", action="store_true", help="also put each table in its place in the manual")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for name, default in defaults.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    warnings.simplefilter("ignore", UserWarning)  # notes on the data sets' dirty cells
    given = parser.parse_args()
    compileall.compile_dir(ROOT / "src", quiet=1)  # as an install does, or each start would be timed with it
    if given.write:
        atexit.register(_write_unless_failed, Path(sys.argv[0]).name)
    return given


@dataclass
class Timing:
    result: object
    wall: float
    cpu: float


def timed(function, *arguments, **keywords):
    wall = time.perf_counter()
    cpu = time.process_time()
    result = function(*arguments, **keywords)
    return Timing(result, time.perf_counter() - wall, time.process_time() - cpu)


def fastest(function, repeats=3):
    """The best of a few runs; a long one is not repeated."""
    runs = [timed(function)]
    while len(runs) < repeats and runs[0].wall < 3:
        runs.append(timed(function))
    return min(runs, key=lambda run: run.wall)


def in_turns(*functions, seconds=0.5):
    """The best wall time of each function. They take turns, so that a slow spell of the machine hits all alike."""
    rounds = []
    while len(rounds) < 3 or np.sum(rounds[1:]) < seconds:
        rounds.append([timed(function).wall for function in functions])
    return np.min(rounds, axis=0).tolist()


def peak_megabytes(process="self"):
    """Linux only. Unlike getrusage, this does not carry over from the parent process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024


def _with_peak(function, arguments):
    return function(*arguments), peak_megabytes()


def isolated(function, *arguments):
    """Run in a fresh process. Returns the result and that process's peak memory in MB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, arguments).result()


def spread(values, digits=2, factor=1):
    values = np.asarray(values) * factor
    return f"{values.mean():.{digits}f} ± {values.std(ddof=min(1, len(values) - 1)):.{digits}f}"


def heading(title, *columns):
    """Start a table. The manual marks its place with the script's name and this title."""
    print(f"\n### {title}\n")
    _tables.pop(title, None)
    _tables[title] = []
    row(*columns)
    _line("|" + "---|" * len(columns))


def row(*cells):
    _line("| " + " | ".join(map(str, cells)) + " |")


def _line(text):
    print(text, flush=True)
    next(reversed(_tables.values())).append(text)


def _write_unless_failed(script_name):
    if not hasattr(sys, "last_value"):  # set by an uncaught exception, after which a table may be cut short
        write_tables(script_name, _tables, PAGES)


def write_tables(script_name, tables, manual):
    """Replace the table under each `<!-- script: title -->` line in the manual's pages."""
    for title, lines in tables.items():
        marker = f"<!-- {script_name}: {title} -->\n\n"
        pages = [page for page in manual if marker in page.read_text()]
        if not pages:
            print(f"The manual does not keep {title!r}.", file=sys.stderr)
        for page in pages:
            before, _, after = page.read_text().partition(marker)
            page.write_text(before + marker + "\n".join(lines) + "\n" + re.sub(r"\A(\|.*\n)*", "", after))


_REPORT_PEAK = """import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
"""
STOCKADE = "from stockade.cli.main import main; main()"


def script(code, *arguments, stdin=b"", env=None):
    """Time Python code in a process of its own. The result is its peak memory in MB."""
    command = [sys.executable, "-c", _REPORT_PEAK + code, *map(str, arguments)]
    run = timed(subprocess.run, command, input=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=env)
    if run.result.returncode:
        raise RuntimeError(run.result.stderr.decode())
    return Timing(int(run.result.stderr.split()[-1]) / 1024, run.wall, run.cpu)
