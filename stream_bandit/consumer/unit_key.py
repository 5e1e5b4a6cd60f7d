"""Keeps the two copies of the key that hashes units alike. Redis's decides between processes."""

from stream_bandit.errors import BanditError, Unavailable
from stream_bandit.kafka.unit_key import publish_key, read_published_key
from stream_bandit.settings import Settings
from stream_bandit.store.connection import Store
from stream_bandit.store.units import claim_unit_key


def share_unit_key(settings: Settings, store: Store) -> list[str]:
    """Fills in whichever copy is missing, or makes both. Raises Unavailable, and returns a refusal as a warning."""
    try:
        published = read_published_key(settings)
        if (key := claim_unit_key(store, published)) != published:
            publish_key(settings, key)
    except Unavailable:
        raise
    except BanditError as refusal:
        return [
            f"the unit key was not copied to {settings.topic.replays} for `rebuild` and `Publisher`: {refusal}"
        ]
    return []
