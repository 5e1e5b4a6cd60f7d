"""Runs `consume` with a fault: `kill STEP CALLS`, `freeze STEP CALLS`, or with a check or a stage taken out."""

import os
import pkgutil
import signal
import sys
import time

from stream_bandit.cli.main import main
from stream_bandit.consumer import join
from stream_bandit.consumer.join import Joiner
from stream_bandit.join.log_position import LogPosition
from stream_bandit.store import joins

# Where a consumer can die: the function, and whether before or after it runs.
STEPS = {
    "route: packed": ("consumer.route:Router._pack", "after"),
    "route: dead letters written": ("consumer.route:Router._take_batches", "before"),
    "route: some batches written": ("kafka.writer:Writer.send", "between batches"),
    "route: all batches written": ("consumer.route:Router._send", "after"),
    "route: offsets committed": ("kafka.membership:Membership.commit", "after"),
    "join: batch added": ("join.partition:PartitionJoin.add", "after"),
    "join: forwarded": ("consumer.forwarder:Forwarder.send", "after"),
    "commit: before": ("consumer.join:commit_joins", "before"),
    "commit: after": ("consumer.join:commit_joins", "after"),
    "fit: before publishing": ("consumer.fit:write_posteriors", "before"),
    "fit: before a checkpoint": ("consumer.shards:write_checkpoint", "before"),
    "fit: after a checkpoint": ("consumer.shards:write_checkpoint", "after"),
}


def strike_at(step, calls, signal_number):
    target, when = STEPS[step]
    owner_name, _, name = target.replace(":", ".").rpartition(".")
    owner = pkgutil.resolve_name(f"stream_bandit.{owner_name}")
    original = getattr(owner, name)

    def strike():
        nonlocal calls
        calls -= 1
        if calls == 0:
            print("struck", flush=True)
            os.kill(os.getpid(), signal_number)

    def sabotaged(*arguments, **options):
        if when == "before":
            strike()
        result = original(*arguments, **options)
        if when == "after":
            strike()
        # A batch with rows, for the second of the four shuffle partitions.
        if when == "between batches" and arguments[3:] == (1,) and len(arguments[2]) > 2000:
            arguments[0].flush()
            strike()
        return result

    setattr(owner, name, sabotaged)


def remove_source_offset_check():
    original = LogPosition._pass
    LogPosition._pass = lambda *arguments: min(original(*arguments), -1)


def remove_commit_check():
    check = "if stored ~= step.expected then"
    assert check in joins._COMMIT
    joins._COMMIT = joins._COMMIT.replace(check, "if false then")


def break_for(target, name, name_in):
    """Makes a function raise for one experiment. `name_in` finds the experiment among the arguments."""
    owner_name, _, attribute = target.replace(":", ".").rpartition(".")
    owner = pkgutil.resolve_name(f"stream_bandit.{owner_name}")
    original = getattr(owner, attribute)

    def broken(*arguments, **options):
        if name_in(*arguments) == name:
            raise RuntimeError("broken on purpose")
        return original(*arguments, **options)

    setattr(owner, attribute, broken)


def slow_restores(seconds):
    """Counting goes ahead of every restore, which then takes at least so long."""
    join._RESTORE_SECONDS, read, started = 0, Joiner._read, time.monotonic()

    def held_up(self, follower, *arguments):
        is_held_up = follower is self._old and time.monotonic() < started + seconds and self.is_counting
        return not is_held_up and read(self, follower, *arguments)

    Joiner._read = held_up


def move_clock(hours):
    seconds, nanoseconds = time.time, time.time_ns
    time.time = lambda: seconds() + hours * 3600
    time.time_ns = lambda: nanoseconds() + hours * 3600 * 10**9


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["kill" | "freeze" as how, step, calls]:
            strike_at(step, int(calls), signal.SIGKILL if how == "kill" else signal.SIGSTOP)
        case ["no-source-offset-check"]:
            remove_source_offset_check()
        case ["break", name]:
            for target in ("consumer.labelling:cell_of", "consumer.fit:fit"):
                break_for(target, name, lambda experiment, *_: experiment.name)
            break_for(
                "consumer.allocations:build_allocation", "sidebar", lambda stored, *_: stored.definition.name
            )
        case ["clock", hours]:
            move_clock(int(hours))
        case ["slow-restores", seconds]:
            slow_restores(float(seconds))
        case ["no-progress"]:
            LogPosition._progress = lambda *_: [0]
        case ["no-join"]:
            Joiner.step = lambda *_: False
        case ["no-commit-check"]:
            remove_commit_check()
    sys.argv[1:] = ["consume"]
    main()
