"""Reads the YAML files that users write: settings, experiments and scenarios."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

import yaml

from stream_bandit import limits
from stream_bandit.errors import InvalidInput

_TAG = "tag:yaml.org,2002:"
_WHOLE = r"(0|[1-9][0-9]*(_[0-9]{3})*)"
# What JSON would also read as something other than text. PyYAML's own rules make `no` false, 010 eight
# and 1:30 ninety.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": rf"-?{_WHOLE}",
    "float": rf"-?({_WHOLE}(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}
_NOT_TEXT = {_TAG + kind for kind in ("bool", "int", "float")}
# The parser's messages for the commonest typos.
_PLAINER = {
    r"found character that cannot start.*": "found a tab, or text that needs quotes; indent with spaces",
    r"did not find expected (key|'-').*": "the indentation does not match the lines above, or a quote ends early",
    r"did not find expected ',' or '([]}])'": r"a comma or a closing \1 is missing, here or on a line above",
    r"mapping values are not allowed.*": "unexpected colon; check the indentation, or quote the text",
    # An unquoted password that starts with * or ! reads as an alias or a tag, which the message would quote.
    r"(alias|tag|tag handle) ['\"].*": r"\1; if it is text, quote it",
}


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """libyaml parses, for speed. Python builds the tree, since C would crash on deep nesting."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG + kind, re.compile(rf"({pattern})\Z")) for kind, pattern in _SCALARS.items()]
    }

    def __init__(self, content: bytes) -> None:
        yaml.CSafeLoader.__init__(self, content)
        yaml.composer.Composer.__init__(self)


def read_yaml(path: Path, as_text: Collection[str] = ()) -> Any:
    """Keys stay text as typed, and so do the values at the dotted paths `as_text` (lists add nothing to a
    path, and `a.*` is all under `a`). Raises InvalidInput, naming the file and line, if it cannot be read."""
    try:
        loader = _Loader(content := path.read_bytes())
        if (root := loader.get_single_node()) is None:
            return None
        _prepare(root, as_text)
        return loader.construct_document(root)
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        raise InvalidInput(f"{path}, {_explain(error, content)}") from None
    except yaml.YAMLError:
        raise InvalidInput(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise InvalidInput(f"{path}: nested too deeply") from None
    except ValueError as error:
        raise InvalidInput(f"{path}: {error}") from None


def _explain(error: yaml.MarkedYAMLError, content: bytes) -> str:
    """The line and the cause."""
    mark, problem = error.problem_mark, error.problem or ""
    line = mark.line + 1 if mark else 1
    # Text copied from a web page has these. The parser trips on one only in a later line.
    for number, text in enumerate(content.splitlines()[:line], 1):
        if re.match(rb" *\xc2\xa0|[^#:]*:\xc2\xa0|\s*-\xc2\xa0", text):
            return f"line {number}: a no-break space stands where YAML needs a plain one"
        if text.startswith(b"```"):
            return f"line {number}: remove the Markdown fence, ```"
    for pattern, plainer in _PLAINER.items():
        problem = re.sub(pattern, plainer, problem)
    return f"line {line}: {problem}"


def _prepare(root: yaml.Node, as_text: Collection[str]) -> None:
    """Marks what stays text, and refuses repeated keys and aliases that multiply without end."""
    remaining = limits.YAML_VALUES

    def visit(node: yaml.Node, path: str) -> None:
        nonlocal remaining
        if (remaining := remaining - 1) < 0:
            raise ValueError(f"holds more than {limits.YAML_VALUES} values")
        if isinstance(node, yaml.SequenceNode):
            for item in node.value:
                visit(item, path)
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise yaml.MarkedYAMLError(None, None, "a key must be text; quote it", key.start_mark)
                # YAML lets the last of two equal keys win, which would drop a setting without a word.
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is given twice", key.start_mark)
                seen.add(key.value)
                if key.tag == _TAG + "merge":
                    visit(value, path)
                else:
                    key.tag = _TAG + "str"
                    visit(value, f"{path}.{key.value}" if path else key.value)
        elif node.tag in _NOT_TEXT and (path in as_text or path.partition(".")[0] + ".*" in as_text):
            node.tag = _TAG + "str"

    visit(root, "")
