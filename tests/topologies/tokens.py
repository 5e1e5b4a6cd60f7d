"""OAuth token providers, as a user would write them. The test broker accepts unsigned tokens."""

import base64
import json
import time

from tests.topologies.loop import SECRET

LIFETIME_SECONDS = 4


def short_lived():
    expiry = int(time.time()) + LIFETIME_SECONDS
    parts = ({"alg": "none"}, {"sub": "oauth-user", "exp": expiry})
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)
    return "{}.{}.".format(*encoded), float(expiry)


def broken():
    raise RuntimeError(f"the identity provider refused {SECRET}")
