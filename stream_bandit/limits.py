"""Stated limits. docs/limits.md lists them for users."""

from stream_bandit.times import DAY, HOUR

ID_LENGTH = 1024
NAME_LENGTH = 256
ARMS = 10_000
# These three, and CATEGORIES, limit the names that are active: those with an impression within ACTIVE.
UNLISTED_ARMS = 10_000
SEGMENTS = 2_000
PLACEMENTS = 256
ACTIVE = HOUR
# A name retires after so many days on which its experiment had traffic and it had none.
IDLE_DAYS = 7
POSITIONS = 100
OUTCOMES = 32
CONTEXT_FIELDS = 256
WINDOW = 30 * DAY
STICKY = 400 * DAY
REWARD_VALUE = 1e15

FEATURES = 64
ATTRIBUTES = 32
# Per experiment, split evenly over its categorical features.
CATEGORIES = 256
CONTEXTUAL_ARMS = 500

SEGMENT_FIELDS = 8
PAYLOAD_BYTES = 64 * 1024
ALL_PAYLOADS_BYTES = 4 * 1024 * 1024
DECISIONS_PER_REQUEST = 10_000
EVENTS_PER_REQUEST = 10_000
EVENT_BYTES = 512 * 1024
DECIDE_BODY_BYTES = 1024 * 1024
BODY_BYTES = 16 * 1024 * 1024
YAML_VALUES = 2_000_000
QUEUED_DECISIONS = 200_000
QUEUED_DECISION_BYTES = 64 * 1024 * 1024
ANSWER_PAYLOAD_BYTES = 32 * 1024 * 1024
QUEUED_EVENTS = 100_000
