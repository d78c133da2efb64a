"""The inputs and outputs in Triton's config.pbtxt. It is edited as text, so comments stay."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from graphwright.graph.model import Model

_TOKEN = re.compile(rb"""#[^\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|\w+|[{}<>\[\]]""")


class Entry(NamedTuple):
    """One message of the top-level field `input` or `output`, and the bytes that it takes."""

    side: str
    name: str
    start: int
    end: int


def config_key(model: Model) -> str | None:
    return next((key for key in model.files if re.fullmatch(r"(\.\./)+config\.pbtxt", key)), None)


def entries(config: bytes) -> Iterator[Entry]:
    depth, in_list, start = 0, False, 0
    field = previous = name = b""
    for match in _TOKEN.finditer(config):
        token = match[0]
        if token.startswith(b"#"):
            continue
        if token in b"{<":
            if not depth and in_list:
                start = match.start()
            depth += 1
        elif token in b"}>":
            depth -= 1
            if not depth and field in (b"input", b"output"):
                yield Entry(field.decode(), name.decode(errors="replace"), start, match.end())
        elif depth == 1 and previous == b"name":
            name = token[1:-1]
        elif not depth and token in b"[]":
            in_list = token == b"["
        elif not depth and not in_list:
            field, start = token, match.start()
        previous = token


def without(config: bytes, entry: Entry) -> bytes:
    """The config less one entry, and less the comma that parted it from a neighbour."""
    before, after = config[: entry.start], config[entry.end :]
    if comma := re.match(rb"((?:\s|#[^\n]*+)*+),\s*", after):
        return before + comma[1].lstrip() + after[comma.end() :]
    uncommented = _TOKEN.sub(lambda t: b" " * len(t[0]) if t[0][:1] == b"#" else t[0], before)
    if config[entry.start] in b"{<" and (kept := uncommented.rstrip()).endswith(b","):
        before = before[: len(kept) - 1] + before[len(kept) :]
    return before.rstrip(b" \t") + after
