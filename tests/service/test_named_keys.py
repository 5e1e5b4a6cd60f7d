import json

import httpx

from tests.service.calls import path_of
from tests.service.test_access import MANAGING, bearer


def test_keys_have_names_and_a_read_only_one_changes_nothing(deployment):
    reading, rotated = "reading:0123456789", "rotated-0123456789"
    deployment.init(partitions=1)
    deployment.env["STREAM_BANDIT_MANAGE_KEYS"] = json.dumps({"équipe": [MANAGING, rotated]})
    deployment.configure(read_keys=[reading])
    with httpx.Client(base_url=deployment.serve(), headers=bearer(reading), timeout=30) as http:
        for key, arm in ((MANAGING, "a"), (rotated, "b")):
            http.put(path_of("ads"), json={"arms": [arm]}, headers=bearer(key)).raise_for_status()
        history = http.get(f"{path_of('ads')}/history")
        assert [one["by"] for one in history.json()["changes"]] == ["équipe"] * 2
        assert http.post("/dashboard/change", json={}).status_code == 403
        for path, operations in http.get("/openapi.json").json()["paths"].items():
            for method in operations:
                answer = http.request(method, path.format(name="ads", arm="b"))
                assert answer.status_code == (200 if method == "get" else 403), (method, path)
