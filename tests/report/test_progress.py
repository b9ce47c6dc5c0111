"""Estimates of the time left, on a clock that the test sets."""

from types import SimpleNamespace

import pytest

from stockade.core.progress import announce, report_progress
from stockade.report import progress


@pytest.fixture
def shown(monkeypatch, capsys):
    """The lines for a task of 100 steps, of which the first take these seconds."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def run(seconds, compiling=()):
        with progress.showing_progress():
            for done, own in enumerate([0, *seconds]):
                if done in compiling:
                    announce("Compiling")
                clock.now += own
                report_progress("Working", done, 100)
        return capsys.readouterr().err.splitlines()

    return run


def test_a_slow_start_is_not_taken_for_the_pace(shown):
    assert shown([20, *[0.25] * 20]) == ["Working: 1%", "Working: 21%, about 20 s left"]


def test_time_spent_compiling_is_not_either(shown):
    assert shown([20, 20, *[0.5] * 3], compiling=(1, 2)) == ["Compiling", "Working: 3%"]
    assert shown([20, 20, *[2] * 4], compiling=(1, 2))[-1] == "Working: 6%, about 3 min left"
