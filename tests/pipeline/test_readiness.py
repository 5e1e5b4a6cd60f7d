from functools import partial

from stream_bandit.local.ports import answers, free_port
from tests.support import traffic
from tests.support.waiting import wait_until


def test_a_consumer_is_ready_once_its_groups_answer_even_with_no_partition_for_it(deployment):
    traffic.prepare(deployment, partitions=1)
    for number in range(3):
        consumer = deployment.start("consume", "--metrics-port", port := free_port())
        wait_until(partial(answers, f"http://127.0.0.1:{port}/readyz"), 60, 0.005)
        if number == 0:
            assert '"routing"' in consumer.logs()
            assert '"joining"' in consumer.logs()
