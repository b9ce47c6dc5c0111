"""The real process, under signals, closed pipes, a full disk and a read-only install."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import traffic, words
from serving import STOCKADE, wait_until

import stockade


@pytest.fixture(autouse=True)
def files(cli):
    traffic(0, 20_000).to_csv("train.csv", index=False)
    stockade.save(stockade.train(traffic(1), label="class"), "model")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_search_leaves_the_old_model(number):
    pd.DataFrame(np.column_stack(words(0, 4000, 300, 0.05))).to_csv("wide.csv", index=False)
    before = Path("model").read_bytes()
    command = [*STOCKADE, *"train wide.csv --label -1 --model arec --search exact --checkpoint search -o model".split()]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        wait_until(Path("search").exists, 120)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert Path("model").read_bytes() == before


@pytest.mark.parametrize(
    "arguments",
    [
        "train train.csv --label class -o out",
        "reduce train.csv --label class --method random -o out",
        "audit model train.csv --report out",
    ],
)
def test_a_full_disk_leaves_earlier_files_whole(cli, arguments, monkeypatch):
    assert cli(*arguments.split())[0] == 0  # fills the caches of compiled code and fonts while there is room
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would cache cut-off bytecode for later tests
    Path("out").write_text("earlier")
    result = subprocess.run(
        [*STOCKADE, *arguments.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith("Error: out: File too large")
    assert Path("out").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["model", "out", "train.csv"]


def test_standard_input_and_a_closed_pipe():
    script = f"gzip < train.csv | {' '.join(STOCKADE)} scan model - | head -1"
    result = subprocess.run(script, shell=True, capture_output=True, text=True)
    assert (result.stdout[:4], result.stderr) == ("-:1\t", "")


def test_compiling_works_with_nowhere_to_cache(tmp_path):
    package = shutil.copytree(
        Path(stockade.__file__).parent, tmp_path / "site/stockade", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()  # a file in its way stops even root
    environment = {"PYTHONPATH": str(package.parent), "HOME": os.devnull, "PATH": os.environ["PATH"]}
    command = [*STOCKADE, *"train train.csv --label class --model svm -o out".split()]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0
    assert "Compiling" in result.stderr


def test_help_is_light_and_completion_is_valid(cli):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *STOCKADE[1:], "--help"], capture_output=True, text=True
    ).stderr
    assert "stockade.cli.main" in imports
    assert "numpy" not in imports
    script = cli("completion", "bash")[1]
    assert "--min-hardness" in script
    subprocess.run(["bash", "-n"], input=script.encode(), check=True)
