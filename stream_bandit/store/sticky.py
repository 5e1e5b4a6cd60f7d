"""The arm that each unit of a sticky experiment was given."""

from collections.abc import Sequence
from typing import NamedTuple

from stream_bandit.store.connection import Store

_CLAIM = """#!lua
local kept = {}
for i = 1, #ARGV / 3 do
  local key, arm, replacing, lifetime = KEYS[i], ARGV[3 * i - 2], ARGV[3 * i - 1], ARGV[3 * i]
  local current = redis.call('GET', key)
  if current and current ~= replacing then
    kept[i] = current
  else
    redis.call('SET', key, arm, 'PX', lifetime)
    kept[i] = ''
  end
end
return kept
"""


class Claim(NamedTuple):
    """Gives a unit `arm` for `lifetime`, if it has none or has `replacing`."""

    unit_key: str
    arm: str
    replacing: str
    lifetime: int


def claim_arms(store: Store, claims: Sequence[Claim]) -> list[str | None]:
    """For each claim, the other arm that the unit keeps, or None if the claim stood."""
    # With no claims it only asks whether Redis takes writes, but a script must still name a key.
    keys = [store.key("sticky", claim.unit_key) for claim in claims] or [store.key("sticky")]
    kept = store.run(_CLAIM, keys, [part for claim in claims for part in claim[1:]])
    return [arm.decode() or None for arm in kept]
