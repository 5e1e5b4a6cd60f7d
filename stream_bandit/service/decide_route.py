"""POST /v1/decide."""

import time

import msgspec

from stream_bandit import limits
from stream_bandit.decisions.requests import check_size
from stream_bandit.decisions.shapes import DecideRequest
from stream_bandit.errors import BanditError
from stream_bandit.events.shapes import check_integer
from stream_bandit.service import metrics
from stream_bandit.service.messages import decode_body
from stream_bandit.service.worker import Worker

_REQUEST = msgspec.json.Decoder(DecideRequest)
_encode = msgspec.json.Encoder().encode
_TIME_ONE_IN = 64


class DecideRoute:
    status = 200
    body_limit = limits.DECIDE_BODY_BYTES

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._topic = worker.settings.topic.decisions
        self._requests = 0

    async def answer(self, body: bytearray) -> bytes:
        worker, began = self._worker, time.time()
        request = decode_body(_REQUEST, body)
        if type(request.unit) is int:
            check_integer("unit", request.unit, limits.ID_LENGTH)
        name, slots, count = str(request.experiment), request.slots or 1, request.count or 1
        chooser = worker.snapshots.chooser(name)
        if slots > 1 or count > 1:
            check_size(chooser.experiment, slots, count, chooser.experiment.largest_payload)
        try:
            decisions = chooser.decide(
                1000 * began, request.arms, request.context, request.unit, slots, count,
                request.placement, request.values, request.predictions,
            )  # fmt: skip
        except Exception as error:
            if not isinstance(error, BanditError):
                worker.snapshots.failures.note("serve", name, error)
            raise
        if request.unit is not None and chooser.experiment.sticky and not decisions[0].holdout:
            decisions = await worker.sticky.keep(chooser, request, decisions, int(1000 * began))
        if request.unit is not None and (hasher := worker.unit_key.hasher):
            unit_hash = hasher.text(request.unit)
            for decision in decisions:
                decision.unit_hash = unit_hash
        if worker.signer:
            worker.signer.sign(decisions, 1000 * began, chooser.experiment.window)
        encoded = list(map(_encode, decisions))
        if worker.decision_log:
            worker.decision_log.add(self._topic, encoded)
        worker.decided[name] += len(encoded)
        if not self._requests % _TIME_ONE_IN:
            metrics.DECIDE_SECONDS.observe(time.time() - began)
        self._requests += 1
        return b'{"decisions":[%b]}' % b",".join(encoded)
