"""Quix Streams does what JoinAndCount.java does, and is spared the same work. It even counts in plain memory.

Arguments: bootstrap, namespace, state directory, number of events."""

import sys
import time
from collections import Counter
from datetime import timedelta

from quixstreams import Application

bootstrap, namespace, directory, expected = *sys.argv[1:4], int(sys.argv[4])
app = Application(
    bootstrap,
    consumer_group=f"{namespace}.quix",
    auto_offset_reset="earliest",
    state_dir=directory,
    loglevel="ERROR",
)
shown, clicked, cpu, seen = Counter(), Counter(), [], 0


def reduce_to_arm(event):
    global seen
    seen += 1
    if seen in (expected // 2, expected):
        cpu.append(time.process_time())
    if seen == expected:
        app.stop()
    return {"arm": f"{event['experiment']}/{event['arm']}"} if "arm" in event else {}


def count_into(counter):
    def count(event):
        counter[event["arm"]] += 1

    return count


impressions = (
    app.dataframe(app.topic(f"{namespace}.impressions")).apply(reduce_to_arm).update(count_into(shown))
)
clicks = app.dataframe(app.topic(f"{namespace}.clicks")).apply(reduce_to_arm)
window = timedelta(minutes=30)
clicks.join_interval(impressions, backward_ms=window, forward_ms=window, grace_ms=window).update(
    count_into(clicked)
)
app.run()
print((expected - expected // 2) / (cpu[1] - cpu[0]), shown.total(), clicked.total())
