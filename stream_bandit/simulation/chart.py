"""The chart that `simulate --plot` draws."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from stream_bandit.errors import BanditError, InvalidInput
from stream_bandit.simulation.runs import Run


class Chart:
    """Checks up front that it can be drawn, so that a long simulation is not lost at its end."""

    def __init__(self, path: Path) -> None:
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise BanditError("--plot needs matplotlib: pip install matplotlib") from None
        self._path, self._figure = path, Figure(figsize=(8, 4.5), layout="constrained")
        formats = self._figure.canvas.get_supported_filetypes()
        if path.suffix[1:].lower() not in formats:
            raise InvalidInput("--plot: the file's name must end in a format such as .png, .svg or .pdf")
        if not path.parent.is_dir():
            raise InvalidInput(f"--plot: there is no directory {path.parent}")

    def draw(self, title: str, runs: Mapping[str, Sequence[Run]]) -> None:
        axes = self._figure.subplots()
        for policy, its_runs in runs.items():
            lost, possible = np.sum(its_runs, 0).cumsum(1)
            steps = possible.nonzero()[0]
            axes.plot(steps + 1, 100 * lost[steps] / possible[steps], label=policy)
        axes.set(xlabel="Step", ylabel="Clicks lost so far (% of the best arm's)", ylim=(0, None))
        axes.set_title(title, parse_math=False)
        axes.grid(alpha=0.3)
        self._figure.legend(loc="outside right upper", frameon=False)
        try:
            self._figure.savefig(self._path, dpi=150)
        except OSError as error:
            raise BanditError(f"--plot: {self._path}: {error.strerror}") from None
