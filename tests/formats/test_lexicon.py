import pickle
import random

import pytest

from stockade.formats.text.lexicon import Lexicon, as_lines, numbered, strings_in

in_both_modes = pytest.mark.parametrize("bulk", [False, True], ids=["dict", "compiled"])


def random_words(pick, count):
    """From so few letters that many are prefixes of one another."""
    return ["".join(pick.choices("ab\0é ", k=pick.choice([1, 2, 3, 8, 40]))) for _ in range(count)]


def spaced(pick, words):
    return b"\n" * pick.randrange(2) + b"".join(word.encode() + b"\n" * pick.randint(1, 3) for word in words)


@in_both_modes
@pytest.mark.parametrize("seed", range(12))
def test_lines_are_numbered_by_first_appearance(set_bulk, bulk, seed):
    set_bulk(bulk)
    pick = random.Random(seed)
    texts = [random_words(pick, pick.choice([0, 1, 30, 4000])) for _ in range(pick.randint(1, 4))]
    numbering = numbered([spaced(pick, words).removesuffix(b"\n") for words in texts])
    distinct = strings_in(numbering.distinct)
    so_far = []
    for index, words in enumerate(texts):
        so_far += words
        assert numbering.n_lines[index] == len(so_far)
        assert numbering.n_distinct[index] == len(set(so_far))
        assert strings_in(numbering.distinct[: numbering.n_bytes[index]]) == list(dict.fromkeys(so_far))
    assert [distinct[number] for number in numbering.numbers] == so_far


@in_both_modes
@pytest.mark.parametrize("size", [0, 1, 3000])
def test_a_lexicon_finds_exactly_its_own_strings(set_bulk, bulk, size):
    set_bulk(bulk)
    pick = random.Random(size)
    known = list(dict.fromkeys(random_words(pick, size)))
    asked = random_words(pick, 500) + known[-50:]
    lexicon = Lexicon(known)
    expected = [known.index(word) if word in known else -1 for word in asked]
    assert lexicon.positions(spaced(pick, asked)).tolist() == expected
    assert set(lexicon.among(spaced(pick, asked))) == set(asked) & set(known)


def test_a_lexicon_works_in_a_process_with_another_key(set_bulk, monkeypatch):
    set_bulk(True)
    lexicon = Lexicon(["cheap", "pills"])
    lexicon.positions(b"pills\n")
    monkeypatch.setattr("stockade.formats.text.lexicon_loops.KEY", 12345)
    assert pickle.loads(pickle.dumps(lexicon)).positions(b"pills\nnow\n").tolist() == [1, -1]


def test_a_string_cannot_pose_as_two():
    assert as_lines(["form:zone=\nagenda", "has:html"]) == (b"has:html\n", 1)
