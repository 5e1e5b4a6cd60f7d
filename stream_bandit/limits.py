"""Stated limits. docs/limits.md lists them for users."""

from stream_bandit.times import DAY

ID_LENGTH = 1024
NAME_LENGTH = 256
ARMS = 10_000
UNLISTED_ARMS = 2_000
SEGMENTS = 2_000
PLACEMENTS = 64
POSITIONS = 100
OUTCOMES = 32
CONTEXT_FIELDS = 256
WINDOW = 30 * DAY
REWARD_VALUE = 1e15
