import base64
import re
import string

import msgspec
import pytest
from pydantic import SecretStr

from stream_bandit.decisions.links import LINK_LENGTH, LinkSigner
from stream_bandit.decisions.shapes import Decision
from stream_bandit.errors import InvalidInput
from stream_bandit.events.shapes import Impression
from stream_bandit.settings import load_settings
from tests.support.documents import DOCS

NOW, WINDOW = 1_800_000_000_000, 1_800_000
OLD, NEW = "old-key-0123456789", "new-key-0123456789"
NETWORK = {"unit_hash": "0123456789abcdef", "placement": "article-top", "value": 0.4, "prediction": 0.012}


def signer(*keys, namespace="ads", base_url=None):
    return LinkSigner([SecretStr(key) for key in keys or [OLD]], namespace, base_url)


def signed(by=None, arm="ad-17", **fields):
    digest = "r4dc21c65ff3300020000000000"
    decision = Decision(
        "5f0c2a7e9b1d4c38a6e07d92c41b8f53", "home-banner", arm, 0.55, 1, {}, True, digest, **fields
    )
    (by or signer()).sign([decision], NOW, WINDOW)
    return decision


def token(url):
    return url.rpartition("/")[2].encode()


def test_a_link_holds_all_that_a_forwarded_decision_does():
    decision = signed(**NETWORK, context={"device": "télé", "age": 31.5, "new": True}, repeat=True)
    forwarded = msgspec.json.decode(msgspec.json.encode(decision), type=Impression)
    # A field that impressions gain must be given here, and then fails below until links carry it.
    absent = {name for name, value in msgspec.structs.asdict(forwarded).items() if value is None}
    assert absent == {"timestamp", "unit", "eligible_arms"}
    forwarded.timestamp = NOW
    for kind, url in ("impression", decision.impression_url), ("click", decision.click_url):
        assert signer().verify(kind, token(url)).impression(NOW) == forwarded
        assert not re.search(b"device|article-top|0123456789", base64.urlsafe_b64decode(token(url) + b"=="))


def test_links_of_this_release_stay_valid():
    sample = (
        b"koF-NnZd46AkJR-T2yKUHncA13E610C7S1I4KDfXnQz8ijdKb0L3wPXh6nk4P77N6CHXc5GnlqQjQFfLbSjitFrX1T_VNt4yyU4n"
        b"RArkkCSQ3eOUoKdyn-1uhKhy9RK2dvo8WaCMAnWDwBZCz-2Kpq5J1PyMb7nbHeFG-cU4ZG4ov5w8MzUefqnlJTw3jgfBTH1Mwng"
    )
    link = signer().verify("click", sample)
    assert (link.decided_at, link.window, link.arm, link.placement) == (
        NOW // 1000,
        1800,
        "ad-17",
        "article-top",
    )


@pytest.mark.parametrize("arm", ["a", "ab", "abc"])
def test_any_change_voids_a_link(arm):
    verify, good = signer().verify, token(signed(arm=arm).click_url)
    letters = [one.encode() for one in string.ascii_letters + string.digits + "-_+/=. "]
    changed = {good[:at] + one + good[at + 1 :] for at in range(len(good) + 1) for one in letters}
    changed |= {good[:at] for at in range(len(good))}
    assert [one for one in changed if verify("click", one)] == [good]
    assert verify("impression", good) is None
    assert signer(namespace="staging").verify("click", good) is None


def test_the_first_key_signs_and_all_verify():
    old, new = (token(signed(signer(*keys)).click_url) for keys in ([OLD, NEW], [NEW, OLD]))
    assert signer(NEW, OLD).verify("click", old) and signer(NEW).verify("click", new)
    assert signer(NEW).verify("click", old) is None


def test_the_stated_lengths():
    features = {f"feature-{n:02}": n / 7 for n in range(20)}
    lengths = [
        len(one.click_url) for one in (signed(), signed(**NETWORK), signed(**NETWORK, context=features))
    ]
    assert lengths == list(map(int, re.findall(r"\| (\d+) \|\n", (DOCS / "links.md").read_text())))


def test_a_long_context_loses_its_longest_fields(caplog):
    by = signer(base_url="https://ads.example.com/")
    for length in range(200, 256):
        context = {"device": "tv", "id": 2**70} | {f"long-{n}": "x" * (length - n) for n in range(7)}
        decision = signed(by, context=context)
        assert LINK_LENGTH - 360 < len(decision.click_url) <= LINK_LENGTH
        assert decision.context == context and len(context) == 9
    kept = by.verify("click", token(decision.click_url)).context
    assert list(kept) == ["device", "id", *(f"long-{n}" for n in range(2, 7))] and kept["id"] == str(2**70)
    assert decision.click_url.startswith("https://ads.example.com/l/c/")
    assert [record.experiment for record in caplog.records] == ["home-banner"]


def test_text_that_is_not_unicode_is_refused():
    with pytest.raises(InvalidInput, match="surrogate"):
        signed(placement="\ud800")


@pytest.mark.parametrize(
    "url", ["ads.example.com", "https://a.example/?x=1", 'https://a.example/"', "//a.example"]
)
def test_a_wrong_base_url_is_refused(url):
    with pytest.raises(InvalidInput, match="link_base_url"):
        load_settings(link_base_url=url)


def test_a_short_key_is_refused():
    with pytest.raises(InvalidInput, match="link_keys"):
        load_settings(link_keys=f"{NEW},short")
