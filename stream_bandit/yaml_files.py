"""Reads the YAML files that users write: settings, experiments and scenarios."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from stream_bandit.errors import InvalidInput


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        # YAML lets the last of two equal keys win, which would drop a setting without a word.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value} is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    """Raises InvalidInput, naming the file and line, if it cannot be read."""
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInput(f"{path}{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InvalidInput(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InvalidInput(f"{path}: {error}") from None
