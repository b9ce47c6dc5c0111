import hashlib
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

# Numba's cache misses a change to a function that is called from another file, so it is keyed on all of them.
_COMPILES = re.compile(rb"stockade\.core\.jit|compiled_in_bulk")
_compiled = [path.read_bytes() for path in sorted((Path(__file__).parents[1] / "src").rglob("*.py"))]
_digest = hashlib.sha256(b"".join(text for text in _compiled if _COMPILES.search(text))).hexdigest()[:12]
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(tempfile.gettempdir(), f"stockade-tests-{_digest}")))
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # an idle thread would spin on the core of another test


def pytest_runtest_setup():
    """An estimator without a seed draws from NumPy's own, so each test starts from the same one."""
    np.random.seed(0)


pytest_runtest_call = pytest_runtest_setup


@pytest.fixture(scope="session", autouse=True)
def untraced_compiler():
    """Coverage would slow down Numba's compiler, which makes millions of calls. Our lines that it runs go uncounted."""
    from numba.core.dispatcher import Dispatcher

    compile_traced = Dispatcher.compile

    def compile_untraced(dispatcher, signature):
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            return compile_traced(dispatcher, signature)
        finally:
            sys.settrace(tracer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dispatcher, "compile", compile_untraced)
        yield


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run a command in this process, in an empty folder. Returns its status, output and messages."""
    from stockade.cli.main import run

    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        try:
            status = run([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return call


@pytest.fixture(scope="session")
def mail():
    """Generated spam and ham."""
    from stockade.api.generated_mail import generated_mail

    return generated_mail(150, spam=True, seed=0), generated_mail(250, spam=False, seed=1)


@pytest.fixture(scope="session")
def mail_model(mail, tmp_path_factory):
    import stockade

    path = tmp_path_factory.mktemp("model") / "mail.stockade"
    stockade.save(stockade.train(malicious=mail[0], benign=mail[1]), path)
    return path


@pytest.fixture
def set_bulk(monkeypatch):
    """Switch the compiled loops for mail on or off, whatever this process has read so far."""
    from stockade.core import bulk

    def switch(on):
        monkeypatch.setattr(bulk.MESSAGES, "bulk_from", 0 if on else 10**12)

    return switch
