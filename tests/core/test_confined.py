import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from stockade.core.parallel.confined import Answers, Confined

MODULE = """
import os, re, time

def run(inputs):
    print("noise")
    yield os.getpid()
    if inputs == [b"memory"]:
        bytearray(400 << 20)
    if inputs == [b"spin"]:
        re.match("(a+)+$", "a" * 99 + "b")
    if inputs == [b"crash"]:
        os.abort()
    if inputs == [b"sleep"]:
        time.sleep(60)
    yield from map(len, inputs)
"""


@pytest.fixture
def confined(tmp_path, monkeypatch):
    (tmp_path / "unruly.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    function = Confined("unruly", "run", 300 << 20)
    yield function
    function.stop()


@pytest.mark.parametrize("fault", [b"memory", b"spin", b"crash"])
def test_a_fault_costs_only_the_rest_of_one_call(confined, fault):
    cut_short = confined([fault], 0.2)
    assert (len(cut_short.values), cut_short.is_complete) == (1, False)
    assert confined([b"abc", b""], 1).values[1:] == [3, 0]


def test_threads_share_one_child_and_get_their_own_answers(confined):
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda size: confined([bytes(size)], 1).values, range(0, 400_000, 9999)))
    assert answers == [[answers[0][0], size] for size in range(0, 400_000, 9999)]


def test_the_callers_timer_ends_the_child(confined):
    child = confined([], 1).values[0]
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with pytest.raises(KeyboardInterrupt):
        confined([b"sleep"], 1)
    signal.signal(signal.SIGALRM, previous)
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_leaves_the_parents_child_alone(confined):
    child = confined([], 1).values[0]
    if not (forked := os.fork()):
        is_own = confined([], 1).values[0] != child
        confined.stop()
        os._exit(0 if is_own else 1)
    assert os.waitpid(forked, 0)[1] == 0
    assert confined([], 1) == Answers([child], is_complete=True)


def test_a_module_that_cannot_be_imported_is_not_blamed_on_the_input():
    with pytest.raises(OSError, match="did not start"):
        Confined("stockade.absent", "run", 1 << 30)([b""], 1)
