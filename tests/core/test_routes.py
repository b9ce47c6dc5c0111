from stockade.core.routes import Loops


def test_small_blocks_add_up_and_single_rows_do_not():
    loops = Loops("a module that is not loaded", allowance=10_000)
    assert not any(loops.suit(1, 100) for _ in range(1000))
    assert [loops.suit(40, 100) for _ in range(4)] == [False, False, True, True]


def test_loaded_loops_suit_any_input():
    assert Loops("sys", allowance=10_000).suit(1, 1)
