"""Makes each export in the sandbox, runs it in its own runtime, and compares it with the source."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal

from graphwright.analysis.shapes import most_exact
from graphwright.data.makers import Default
from graphwright.errors import ModelError, UnverifiedError, listed
from graphwright.export.carried import bcq_data, cells_left, with_bare_svdf
from graphwright.export.conversion import LackError, write_export
from graphwright.export.ports import (
    Inputs,
    chosen_entry,
    has_default,
    input_ports,
    output_ports,
    public_keys,
)
from graphwright.export.prepare import frozen, shaped
from graphwright.export.sandboxed import run
from graphwright.export.shapes import shape_notes, shapes_to_try, with_stated_shapes
from graphwright.export.sigmoids import is_sigmoid, without_sigmoid_error
from graphwright.export.target import Prepared, Target
from graphwright.graph.dtypes import DTYPES, Array
from graphwright.graph.interface import Claim
from graphwright.graph.model import Model, Side
from graphwright.graph.narrowing import Narrow
from graphwright.passes.convert import graphs_kept
from graphwright.rewrites.cluster.svdf_function import SVDF
from graphwright.runners.runner import Port
from graphwright.storage.scratch import scratch_folder
from graphwright.verify.entries import source_side
from graphwright.verify.options import VerifyOptions
from graphwright.verify.pair import Pair, make_pair
from graphwright.verify.reference import Reference
from graphwright.verify.verdict import DifferenceError, Verdict


@dataclass(frozen=True)
class Exported:
    """`rejected` is a file that was made and is not shown to be right, and `failed` no file."""

    status: Literal["verified", "rejected", "failed"]
    verdict: Verdict | None = None
    error: str | None = None


@dataclass(frozen=True)
class Exporter:
    """For a source and its verified output. `compressed` is how `compress` stored the weights."""

    source: Model
    output: Model
    claims: list[Claim]
    options: VerifyOptions
    samples: dict[str, Array]
    compressed: Narrow | None = None
    # Targets that call the source in the same way share its answers.
    references: dict[tuple[object, ...], Reference] = field(default_factory=dict)

    def export(self, target: Target, path: Path) -> Exported:
        """Write the target's file, and any others beside it. Only verified ones are of use."""
        try:
            return Exported("verified", _Export(self, target).verified(path))
        except DifferenceError as error:
            verdict = Verdict("different", str(error), error.max_abs_error)
            return Exported("rejected", verdict, f"{target.title} gives other results: {error}")
        except UnverifiedError as error:
            verdict = Verdict("unverified", str(error))
            return Exported("rejected", verdict, f"the export cannot be verified: {error}")
        except ModelError as error:
            return Exported("failed", error=str(error))


class _Export:
    def __init__(self, exporter: Exporter, target: Target) -> None:
        self.target, self.options, self.samples = target, exporter.options, exporter.samples
        (index,) = graphs_kept(replace(exporter.output, files={}), "graphdef")
        claim = exporter.claims[index]
        self.source = source_side(exporter.source, claim)
        output = Side(exporter.output, exporter.output.graphs[index])
        self.output, claim = with_bare_svdf(output, claim) if target.has_svdf else (output, claim)
        weights = target.weights or (exporter.compressed if claim.intent.is_lossy else None)
        self.weights = None if weights == "float32" else weights
        self.intent = replace(claim.intent, is_lossy=claim.intent.is_lossy or target.is_lossy)
        self.entry = chosen_entry(self.source, self.output, claim, target.signature)
        self.keys = partial(
            public_keys, self.source.graph, output.graph, self.entry.signature, self.intent
        )
        self._references = exporter.references
        self._calling = self.entry, self.intent.is_lossy, self.output is output

    def verified(self, path: Path) -> Verdict:
        """Shapes stay as open as the model has them, unless the target then fails."""
        pair = self._pair()
        declared = input_ports(pair, self.entry, self.keys("inputs"))
        stated = with_stated_shapes(declared, pair.inputs, self.target.shapes)
        trials = self._reference(stated).trials  # This also finds any op that must never be run.
        outputs = output_ports(self.entry, self.keys("outputs"))
        model, starts, ends = frozen(self.output, list(stated.values()), outputs)
        failures: list[Exception] = []
        # A converter may know a loop only as TensorFlow wrote it, before any folding.
        for folds, inputs in product((True, False), shapes_to_try(stated, pair.inputs, trials)):
            if not folds and isinstance(failures[-1], LackError):
                break
            named = zip(inputs.items(), starts, strict=True)
            cut = {name: port._replace(tensor=start.tensor) for (name, port), start in named}
            try:
                attempt = shaped(model, list(cut.values()), ends, folds)
                verdict = self._attempt(attempt, cut, ends, path)
            except (ModelError, DifferenceError, UnverifiedError) as error:
                is_telling = folds and not isinstance(error, UnverifiedError)
                failures.insert(len(failures) if is_telling else 0, error)
            else:
                notes = shape_notes(stated, inputs, self._reference(inputs).trials)
                notes += self._notes(pair, inputs)
                return replace(verdict, detail=" ".join([verdict.detail, *notes]))
        raise failures[-1]

    def _pair(self) -> Pair:
        return make_pair(self.source, self.output, self.entry, self.intent, self.options)

    def _reference(self, inputs: Inputs) -> Reference:
        key = self._calling, *(port.dims for port in inputs.values())
        if key not in self._references:
            pair, samples = self._pair(), dict(self.samples)
            for at, spec in enumerate(pair.inputs):
                if spec.name in inputs:
                    makers = tuple(each for each in spec.makers if not isinstance(each, Default))
                    dims = most_exact(inputs[spec.name].dims, spec.dims)
                    pair.inputs[at] = replace(spec, dims=dims, makers=makers)
                elif has_default(spec):
                    pair.inputs[at] = replace(spec, makers=(Default(),))
                    samples = {name: v for name, v in samples.items() if name not in spec.names}
            self._references[key] = Reference(pair, self.options, samples)
        return self._references[key]

    def _attempt(self, model: Model, inputs: Inputs, outputs: list[Port], path: Path) -> Verdict:
        reference, ports = self._reference(inputs), list(inputs.values())
        trials = [
            [{port.name: step[name] for name, port in inputs.items()} for step in trial.steps]
            for trial in reference.trials
        ]
        if not trials:
            return reference.verdict([])
        example = {port.tensor: trials[0][0][port.name] for port in ports}
        labels, main = [link.label for link in self.entry.outputs], model.graphs[0].main
        sigmoids = [
            at for at, port in zip(labels, outputs, strict=True) if is_sigmoid(main, port.tensor)
        ]
        bcq = bcq_data(self.output, len(outputs)) if self.target.carries_bcq else None
        with scratch_folder() as scratch:
            prepared = Prepared(
                scratch / "graph.pb", self.entry.signature, ports, outputs, self.weights, bcq
            )
            write_export(self.target, model, prepared, example, path, self.options)
        outcomes = run(self.target, prepared, path, trials, labels, self.options)
        for at, (trial, outcome) in enumerate(zip(reference.trials, outcomes, strict=True)):
            if isinstance(outcome, dict):
                outcomes[at] = without_sigmoid_error(trial.results, outcome, sigmoids)
        if self._loses_float64():
            reference = copy(reference)
            reference.tolerances = replace(reference.tolerances, coarsest="float32")
        return reference.verdict(outcomes)

    def _loses_float64(self) -> bool:
        dtypes = (self.source.graph.main.dtype(link.source) for link in self.entry.outputs)
        return not self.target.runner.has_float64 and DTYPES["float64"] in dtypes

    def _notes(self, pair: Pair, inputs: Inputs) -> Iterator[str]:
        if defaults := [s.name for s in pair.inputs if s.name not in inputs and has_default(s)]:
            yield f"The default value is built in for {listed(defaults)}."
        if self._loses_float64():
            yield f"{self.target.title} computes float64 only as exactly as float32."
        if self.target.has_svdf and any(node.op == SVDF for node in self.output.graph.main):
            yield "Its SVDF ops keep their state from one call to the next."
        if self.target.has_svdf and (left := cells_left(self.output.graph)):
            yield f"SVDF stays as plain ops in {listed(left)}, whose state the graph passes on."
