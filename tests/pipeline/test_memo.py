import random

import numpy as np
import pytest

from stream_bandit.consumer import memo
from stream_bandit.consumer.memo import RowMemo


@pytest.mark.parametrize(("slot_bits", "most_rows"), [(18, 200_000), (2, 200_000), (18, 50)])
def test_each_row_gets_its_own_answer_however_rows_share_slots(monkeypatch, slot_bits, most_rows):
    monkeypatch.setattr(memo, "_SLOT_BITS", slot_bits)
    monkeypatch.setattr(memo, "_MOST_ROWS", most_rows)
    rng, answers, asked = random.Random(0), {}, []

    def find(*row):
        asked.append(row)
        return answers.setdefault(row, len(answers))

    rows = RowMemo(find, 3)
    # Python gives -1 and -2 one hash, and 0 and "" another.
    values = [-1, -2, 0, "", "0", None, "a"]
    for _ in range(200):
        size = rng.choice([1, 2, 30])
        first, second = (rng.choices(rng.sample(values, rng.choice([1, 2, 7])), k=size) for _ in range(2))
        third = np.array(rng.choices(range(3), k=size))
        found = rows.look_up([first, second, third])
        assert found.tolist() == [answers[row] for row in zip(first, second, third, strict=True)]
    assert (len(asked) == len(answers)) == (most_rows > len(answers))


def test_a_look_up_that_failed_can_be_made_again():
    failures = [OSError()]

    def find(name):
        if name == "b" and failures:
            raise failures.pop()
        return ord(name)

    rows = RowMemo(find, 1)
    with pytest.raises(OSError):
        rows.look_up([["a", "b", "c"]])
    assert rows.look_up([["a", "b", "c"]]).tolist() == [97, 98, 99]
