"""What a target is, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from graphwright.errors import ConfigError, ModelError, install_command
from graphwright.export.lowering.spelling import Work
from graphwright.graph.dtypes import Array
from graphwright.graph.narrowing import MIN_ELEMENTS, Narrow, Narrowed, narrowed, obstacle
from graphwright.runners.runner import FileRunner, Port


class ConversionError(ModelError):
    """`ops` are those that the target says it lacks."""

    def __init__(self, cause: str, ops: Iterable[str] = ()) -> None:
        self.cause, self.ops = cause, sorted(set(ops))
        super().__init__(cause, self.ops)

    def __str__(self) -> str:
        return self.cause


class SvdfCell(NamedTuple):
    """The prepared graph spells out `y = Svdf(x)`, for a target to put its own op in that place."""

    x: str
    y: str
    weights: list[Array]
    rank: int
    activation: str


class BcqData(NamedTuple):
    """The constants to list before and after the outputs, and the weights that must stay exact."""

    leading: dict[str, Array]
    trailing: dict[str, Array]
    weights: dict[str, Array]


@dataclass(frozen=True)
class Prepared:
    """A frozen GraphDef in the file `path`, which stock TensorFlow imports."""

    path: Path
    signature: str | None
    inputs: list[Port]
    outputs: list[Port]
    weights: Narrow | None
    bcq: BcqData | None
    cells: list[SvdfCell] = field(default_factory=list)

    def narrow(self, weights: Array) -> Narrowed | None:
        """How to store one of the converted model's constants, or None to leave it."""
        to = self.weights
        if not to or weights.dtype != np.float32 or weights.size < MIN_ELEMENTS:
            return None
        if obstacle(weights, to):
            return None
        # Converters reorder axes, so the channels are taken to lie where a scale does most good.
        axes = [at for at, size in enumerate(weights.shape) if 1 < size <= weights.size // 8]
        choices = (narrowed(weights, to, [at]) for at in (axes if to == "int8" and axes else [0]))
        return min(choices, key=lambda each: float(np.square(each.widened() - weights).sum()))


def imported(path: Path) -> Any:
    """A GraphDef file as a tf.Graph. For the sandbox alone."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
    return graph


class Target(BaseModel, ABC):
    """A runtime to export to. Raise `version` when the same options give another file.

    `convert` is called in the sandbox, and only it imports the maker's packages.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: ClassVar[str]
    version: ClassVar[str]
    title: ClassVar[str]
    # The first suffix is that of the file which consumers open.
    suffixes: ClassVar[tuple[str, ...]]
    converter: ClassVar[str]
    runner: ClassVar[type[FileRunner]]
    # What the extra of the same name installs.
    modules: ClassVar[tuple[str, ...]]
    lowerings: ClassVar[tuple[Callable[[Work], None], ...]] = ()
    # Ops that it converts, and gets wrong. Those that it lacks are spelt out when it says so.
    distrusted: ClassVar[tuple[str, ...]] = ()
    # Whether it keeps the names of inputs apart from those of outputs.
    has_signatures: ClassVar[bool] = False
    has_svdf: ClassVar[bool] = False
    carries_bcq: ClassVar[bool] = False

    required: bool = Field(
        True, description="Whether the model is rejected when this export fails."
    )
    weights: Literal["float32", "float16", "int8"] | None = Field(
        None,
        description="How weights are stored. "
        "Default: as the recipe's `compress` stores them, else float32.",
    )
    signature: str | None = Field(
        None,
        description="Which of a SavedModel's signatures to export. "
        "Default: `serving_default`, or the only one.",
    )
    shapes: dict[str, tuple[Annotated[int, Field(ge=-1)], ...]] = Field(
        {},
        description="Input shapes to fix, by signature key or tensor name. A dim of -1 stays open.",
    )

    @property
    def is_lossy(self) -> bool:
        return self.weights in ("float16", "int8")

    def named_apart(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> list[Port]:
        """The outputs. Where names are shared, one that has an input's key gets `:0` after it."""
        taken = set() if self.has_signatures else {port.name for port in inputs}
        return [
            port._replace(name=f"{port.name}:0") if port.is_key and port.name in taken else port
            for port in outputs
        ]

    def require_installed(self) -> None:
        for module in self.modules:
            try:
                is_there = find_spec(module) is not None
            except ImportError:
                is_there = False
            if not is_there:
                raise ConfigError(
                    f"export {self.name} needs {module}, which is not installed; "
                    f"run {install_command(self.name)}"
                )

    def converter_version(self) -> str:
        return f"{self.converter} {version(self.converter)}"

    @abstractmethod
    def convert(self, graph: Prepared, path: Path) -> None:
        """Write the file, and any others beside it. Raise ConversionError where it cannot be."""
