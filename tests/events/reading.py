"""Decodes messages as route does, and gives back what each row became."""

import json
from typing import NamedTuple

from stream_bandit.kafka.registry import make_decoders
from stream_bandit.settings import Settings


class Record(NamedTuple):
    value: object
    its_key: bytes | None = None
    its_headers: dict = {}  # noqa: RUF012

    def key(self):
        return self.its_key

    def headers(self):
        return list(self.its_headers.items())


def decoder_for(topic="bandit.impressions", **settings):
    return make_decoders(Settings(**settings))[topic]


def decode(decoder, messages, **options):
    records = [one if isinstance(one, Record) else Record(one) for one in messages]
    values = [
        one.value if isinstance(one.value, bytes | None) else json.dumps(one.value).encode()
        for one in records
    ]
    return decoder.decode(values, records, **options)


def rows_of(decoder, messages, **options):
    """An event's fields that are set, a dead letter's reason, or None for a row that is ignored."""
    decoded = decode(decoder, messages, **options)
    rows = [decoded.reasons_at.get(row) for row in range(decoded.sizes.sum())]
    for columns, places in (decoded[0:2], decoded[2:4], decoded[4:6]):
        for place, *values in zip(places, *columns, strict=True):
            assert rows[place] is None
            named = zip(columns._fields, values, strict=True)
            rows[place] = {name: value for name, value in named if value is not None and value is not False}
    return rows
