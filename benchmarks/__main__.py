"""`python -m benchmarks [NAME...]` runs the named benchmarks, or all that measure speed, and prints one table."""

import importlib
import pkgutil
import sys
import traceback
from pathlib import Path

from benchmarks import harness

# Their figures do not depend on the machine, and take most of an hour.
STUDIES = ["regret", "context_regret", "verdicts", "list_regret", "list_verdicts", "year"]


def main() -> None:
    folder = Path(__file__).parent
    # Read, not imported: a peer's own script may need packages that only its benchmark installs.
    known = [
        module.name
        for module in pkgutil.iter_modules([str(folder)])
        if not module.ispkg and "\ndef run(quick" in (folder / f"{module.name}.py").read_text()
    ]
    parser = harness.argument_parser()
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(known)):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    failed = []

    def run_all(quick: bool) -> list[harness.Row]:
        rows = []
        for name in arguments.names or [name for name in known if name not in STUDIES]:
            print(f"Running {name}", file=sys.stderr)
            try:
                rows += importlib.import_module(f"benchmarks.{name}").run(quick)
            except Exception, SystemExit:  # The other figures took minutes, and are worth printing.
                traceback.print_exc()
                failed.append(name)
        return rows

    harness.main(run_all, arguments)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
