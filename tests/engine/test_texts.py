"""Packed texts, against lists."""

import random

import numpy as np
import pytest

from joinfit.engine.texts import Texts


def drawn(seed):
    rng = random.Random(seed)
    heads = ["", "item ", "12345678", "x" * 23, "é🚀"]
    return [
        rng.choice(heads) + "".join(rng.choices("ab\x01~é", k=rng.randrange(rng.choice([3, 12]))))
        if rng.random() < 0.97
        else None
        for _ in range(rng.choice([0, 1, 20, 3000]))
    ]


@pytest.mark.parametrize("seed", range(16))
def test_texts_behave_as_a_list(seed):
    texts, rng = Texts.of(plain := drawn(seed)), random.Random(seed)
    assert (list(texts), len(texts)) == (plain, len(plain))
    assert Texts.checked(own.packed.tobytes() for own in (texts[:7], texts[7:])) == texts
    for _ in range(20):
        span = slice(*(rng.randrange(-3100, 3100) for _ in "ab"), rng.choice([1, 1, -3]))
        assert list(texts[span]) == plain[span]

    by_bytes = sorted(plain, key=lambda text: b"\xff" if text is None else text.encode())
    assert list(texts.take(texts.order())) == by_bytes
    distinct = Texts.of(dict.fromkeys(by_bytes))
    assert distinct.rises()
    assert texts.rises() == (texts == distinct)

    asked = Texts.of([*plain, "unseen"])
    places = distinct.places(asked.packed, len(asked))
    assert (distinct.take(places[:-1]), places[-1]) == (texts, -1)


def test_texts_that_each_begin_the_next_are_sorted():
    texts = Texts.of("a" * length for length in range(5000, 0, -1))
    np.testing.assert_array_equal(texts.order(), np.arange(5000)[::-1])


@pytest.mark.parametrize("packed", [b"a", b"a\xff\0", b"\xff\xff\0", b"\xc3\0", b"\xed\xa0\x80\0"])
def test_other_bytes_are_refused(packed):
    with pytest.raises(ValueError, match=r"cut short|decode"):
        Texts.checked([b"\xff\0\xff\0\xff\0", packed])
