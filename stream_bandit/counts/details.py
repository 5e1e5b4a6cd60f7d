"""What an impression says about the request that it answered: its bid, its prediction, its rival and its unit."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_bandit.arrays import Floats

# Logarithms are stored as integers, in units of 1 / LOG_SCALE.
LOG_SCALE = 1024
# A prediction counts as at least this, and as within this log ratio of its request's typical one.
LEAST_PREDICTION = 1e-9
WIDEST_EDGE = 7.0

# In every field, 0 stands for absent.
DETAILS = np.dtype(
    [
        ("value", "<f8"),
        ("prediction", "<f4"),
        # The `arm_key` of another arm that could have been shown in this one's place.
        ("rival", "<u4"),
        # log(chance of the rival shown with this arm as its rival / chance of what happened)
        ("odds", "<i2"),
        # The number of arms that the request could be given.
        ("eligible", "<u2"),
        # The mean log prediction of those arms, less one unit, so that a prediction of 1 is not absent.
        ("typical", "<i2"),
        # log(this arm's predicted rate / the rival's)
        ("gap", "<i2"),
        # The keyed hash of the unit that saw it.
        ("unit", "<u8"),
    ]
)
Details = NDArray[Any]


def arm_key(name: str) -> int:
    return zlib.crc32(name.encode("utf-8", "surrogatepass"))


def pair_weights(details: Details) -> Floats:
    """A click's weight in the comparison of its arm with the rival. Weighted so, two arms' expected clicks in
    any one request are in the ratio of their rates."""
    return np.asarray(1 / (1 + np.exp(details["odds"] / -LOG_SCALE)))


def prediction_parts(details: Details) -> tuple[Floats, Floats]:
    """The request's typical prediction, or 0 if it had none; and the arm's edge, the log of its own over that.
    An impression that gives only its own prediction has no edge."""
    own, has_typical = details["prediction"].astype(np.float64), details["typical"] != 0
    typical = np.where(has_typical, np.exp((details["typical"] + 1.0) / LOG_SCALE), own)
    ratios = np.divide(own, typical, out=np.ones(len(own)), where=own > 0)
    return typical, np.log(ratios).clip(-WIDEST_EDGE, WIDEST_EDGE)
