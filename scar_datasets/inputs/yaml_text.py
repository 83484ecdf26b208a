"""Read a recipe's YAML as plain text, so that `no`, `1e3` and `010` stay what the user typed."""

import re
from typing import Any

import yaml

from scar_datasets.errors import RecipeError

MAX_BYTES = 2**18
MAX_DEPTH = 8
_QUOTED_START = re.compile(rb"""(?m)^( +[\w.]+: +)((?:"\w[^"\n]*"|'\w[^'\n]*') +if [^#\r\n]*)""")
"""A line like `stage: "AD" if mmse < 24 else "CN"`, whose value YAML would end at the quote."""


class _Loader(yaml.BaseLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise RecipeError(f"The YAML is nested deeper than {MAX_DEPTH} levels.")
        node = super().compose_node(parent, index)
        self.depth -= 1
        if is_alias and not isinstance(node, yaml.ScalarNode):
            raise RecipeError("A YAML alias may repeat an equation, but not a list or a mapping.")
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if isinstance(key.value, str):
                if key.value in lines:
                    raise RecipeError(
                        f"{key.value!r} is given twice, on lines {lines[key.value]} and "
                        f"{key.start_mark.line + 1}."
                    )
                lines[key.value] = key.start_mark.line + 1
        return super().construct_mapping(node, deep)


def _quote(line: re.Match[bytes]) -> bytes:
    return b"%b'%b' " % (line[1], line[2].rstrip().replace(b"'", b"''"))


def parse_yaml(text: str | bytes) -> dict[str, Any]:
    """Parse one mapping whose leaves are all strings."""
    if len(text) > MAX_BYTES:
        raise RecipeError(f"The file is larger than the limit of {MAX_BYTES} bytes.")
    data = text.encode() if isinstance(text, str) else text
    try:
        content = yaml.load(
            _QUOTED_START.sub(_quote, data.replace("\N{NO-BREAK SPACE}".encode(), b" ")), _Loader
        )
    except yaml.YAMLError as error:
        raise RecipeError(f"The file is not valid YAML in UTF-8: {error}") from None
    if not isinstance(content, dict):
        raise RecipeError(
            "The file should be a YAML mapping of keys to values, such as `variables`."
        )
    return content
