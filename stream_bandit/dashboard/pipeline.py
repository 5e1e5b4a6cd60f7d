"""What the pipeline's page shows."""

from msgspec import Struct

from stream_bandit import times
from stream_bandit.operations.dead_letters import Excerpts, recent_dead_letters
from stream_bandit.operations.status import Status, StatusReader
from stream_bandit.settings import Settings
from stream_bandit.times import MINUTE, SECOND

_LETTERS = 20


class Letter(Struct):
    arrival: int
    origin: str
    reason: str
    excerpt: str


class PipelinePage(Struct):
    now: int
    status: Status
    dead_letters: list[Letter]


class Pipeline:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._status = StatusReader(settings)
        self._excerpts = Excerpts(settings)
        self._letters: list[Letter] = []
        self._letter_tally: int | None = None
        self._letters_read_at = 0

    def page(self) -> PipelinePage:
        status, now = self._status.read(), times.now()
        tally = status.events["dead_letters"]
        if self._are_letters_stale(tally, now - self._letters_read_at):
            self._letters = [
                Letter(
                    letter.arrival,
                    f"{letter.topic}, partition {letter.partition}, offset {letter.offset}",
                    letter.reason,
                    self._excerpts.of(letter.topic, letter.original),
                )
                for letter in recent_dead_letters(self._settings, _LETTERS)
            ]
            self._letter_tally, self._letters_read_at = tally, now
        return PipelinePage(now, status, self._letters)

    def _are_letters_stale(self, tally: int, age: int) -> bool:
        """Reading them opens a Kafka consumer, so it waits for as long as what is shown stays true."""
        if self._letter_tally is None or not self._letters or tally < self._letter_tally:
            return tally != self._letter_tally
        return age > (MINUTE if tally == self._letter_tally else 5 * SECOND)
