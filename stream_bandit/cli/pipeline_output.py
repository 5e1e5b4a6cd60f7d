"""What the pipeline's commands print."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from stream_bandit.analysis.terminal import counted, printable

if TYPE_CHECKING:
    from stream_bandit.operations.dead_letters import Group
    from stream_bandit.operations.preview import Preview
    from stream_bandit.operations.retry import Retried
    from stream_bandit.operations.status import Status
    from stream_bandit.operations.topics import Acl, TopicPlan


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_notes(notes: Iterable[str], as_json: bool = False) -> None:
    if as_json:
        print_json({"notes": list(notes)})
    else:
        print(*notes, sep="\n")


def print_plan(plans: list[TopicPlan], acls: list[Acl], as_json: bool) -> None:
    if as_json:
        print_json({"topics": plans, "acls": acls})
        return
    print("Topics (with 3 replicas and min.insync.replicas=2, where there are 3 brokers):")
    for plan in plans:
        print(
            f"  {plan.name}  partitions={plan.partitions}",
            *(f"{key}={value}" for key, value in plan.config.items()),
        )
    print("\nACLs for the account that runs stream-bandit:")
    for acl in acls:
        print(f"  {acl.resource_type} {acl.name} ({acl.pattern}): {', '.join(acl.operations)}")


def print_status(status: Status, as_json: bool) -> None:
    if as_json:
        print_json(status)
        return
    for name, count in {"lag": status.lag, **status.events}.items():
        print(f"{name.replace('_', ' '):<22}{count:>15,}")
    print(f"\nconsumers: {len(status.consumers)}")
    for one in status.consumers:
        doing = [f"{len(one.sources)} source and {len(one.shuffle_partitions)} shuffle partitions"]
        doing += [
            f"{len(some)} {state}"
            for state, some in (("paused", one.paused), ("restoring", one.restoring))
            if some
        ]
        print(f"  {one.name}: {', '.join(doing)}, {one.open_rows:,} open rows, {one.memory_bytes >> 20} MiB")
    print()
    print_notes([f"problem: {printable(problem)}" for problem in status.problems] or ["no problems"])


def print_preview(preview: Preview, show: int, as_json: bool) -> None:
    if as_json:
        print_json(preview)
        return
    lines = []
    for topic in preview.topics:
        made = ", ".join(
            f"{count:,} {kind}" if kind == "ignored" else counted(count, kind)
            for kind, count in topic.counts.items()
        )
        lines += [
            f"{topic.topic}: the newest {counted(len(topic.messages), 'message')} would make {made}",
            "",
        ]
        lines += [f"  {one.matched:>7,} of {one.tried:<7,} {one.setting}" for one in topic.matches]
        shown: Counter[tuple[str, str | None]] = Counter()
        for message in reversed(topic.messages):
            shown.update(outcomes := {(one.kind, one.reason) for one in message.becomes})
            if any(shown[outcome] <= show for outcome in outcomes):
                lines += ["", f"  partition {message.partition}, offset {message.offset}: {message.excerpt}"]
                for one in message.becomes:
                    detail = msgspec.json.encode(one.event).decode() if one.event else one.reason
                    lines.append(f"    -> {one.kind}" + (f": {detail}" if detail else ""))
        lines.append("")
    lines.append(
        f"{preview.clicks_with_impression:,} of {counted(preview.clicks, 'click')} found an impression among these"
    )
    print_notes(map(printable, lines + ([f"problem: {one}" for one in preview.problems] or ["no problems"])))


def print_dead_letters(groups: list[Group], as_json: bool) -> None:
    if as_json:
        print_json({"groups": groups})
        return
    for group in groups:
        # An example is a producer's bytes. Its repr keeps control characters out of the terminal.
        print(f"{group.count:,} in {group.topic}: {printable(group.reason)}")
        print(f"  from {group.first} to {group.last}\n  {group.example_origin}: {group.example!r}")
    if not groups:
        print("no dead letters")


def print_retried(retried: Retried, as_json: bool) -> None:
    if as_json:
        print_json(retried)
        return
    left = {
        "were recovered by an earlier run": retried.recovered_before,
        "still cannot be used; see `stream-bandit dead-letters list`": retried.still_unusable,
        "are too old: the shuffle topic no longer has their clicks": retried.too_old,
        "impressions wait until their clicks, dead letters too, can be read": retried.waiting_for_their_clicks,
    }
    print_notes(
        [
            f"recovered {counted(retried.recovered, 'dead letter')}",
            *(f"{n:,} {why}" for why, n in left.items() if n),
        ]
    )
