import signal

import httpx
import psutil
import pytest

from tests.support import traffic
from tests.support.waiting import wait_until


def serve_a_report(deployment, *arguments):
    """The report's URL, and the process that worked it out."""
    traffic.prepare(deployment, partitions=1)
    url = f"{deployment.serve(*arguments)}/v1/experiments/banner/report"
    assert httpx.get(url, timeout=30).json()["winner"] is None
    service = psutil.Process(deployment.processes[-1].pid)
    [reporter] = [child for child in service.children(recursive=True) if child.nice() > service.nice()]
    return url, reporter


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_errors_keep_their_words_and_a_killed_process_is_replaced(deployment):
    url, reporter = serve_a_report(deployment)
    unknown = httpx.get(url.replace("banner", "nothing"), timeout=30)
    assert (unknown.status_code, unknown.json()["detail"]) == (
        404,
        'experiment: there is no experiment named "nothing"',
    )
    reporter.kill()
    assert [httpx.get(url, timeout=30).status_code for _ in range(2)] == [503, 200]


@pytest.mark.parametrize(("workers", "number"), [(1, signal.SIGKILL), (2, signal.SIGTERM)])
def test_the_process_ends_with_the_service(deployment, workers, number):
    _, reporter = serve_a_report(deployment, "--workers", workers)
    service = psutil.Process(deployment.processes[-1].pid)
    service.send_signal(number)
    wait_until(lambda: has_ended(reporter) and has_ended(service))
