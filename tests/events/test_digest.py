import pytest

from stream_bandit.events.digest import DECIDED, requests_of
from stream_bandit.events.shapes import Impression

OURS = "r0000002afc0000030100000000"


@pytest.mark.parametrize(
    "other",
    [None, "", "843f2fbe3878", "r" * 27, "r" + "z" * 26, "r" + " " * 26, OURS[:-2], OURS + "00", "é" * 27],
)
def test_any_other_digest_is_a_producer_s_own_name_for_its_list(other):
    requests = requests_of(
        [Impression(1, "e", "a", eligible_digest=digest) for digest in (OURS, other, OURS)]
    )
    assert (requests.list_names, requests.flags.tolist()) == (
        [None, other, None],
        [DECIDED | 1, 0, DECIDED | 1],
    )
    assert requests.details[["rival", "odds", "eligible"]].tolist() == [
        (42, -1024, 3),
        (0, 0, 0),
        (42, -1024, 3),
    ]
