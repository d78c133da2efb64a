"""Compares a SavedModel's default signature with the Keras model that it stands for."""

from pathlib import Path

from graphwright.data.samples import load_samples
from graphwright.errors import ModelError, UnverifiedError
from graphwright.graph.interface import Claim, Intent, default_interface
from graphwright.graph.model import Model, Side
from graphwright.runners.runner import RunError
from graphwright.runtime.child import ChildLostError
from graphwright.runtime.keras_model import KerasExport
from graphwright.runtime.program import Results
from graphwright.verify.entries import pair_entries
from graphwright.verify.options import VerifyOptions
from graphwright.verify.pair import make_pair
from graphwright.verify.reference import Reference
from graphwright.verify.verdict import DifferenceError, Verdict


def compare_with_keras(
    model: Model, keras: KerasExport, options: VerifyOptions, samples: Path | None
) -> Verdict:
    """The graph runs first, since that finds inputs which the model accepts."""
    side = Side(model, model.graphs[0])
    entry = pair_entries(side, side, Claim(0, default_interface(side.graph), Intent()))[0]
    try:
        pair = make_pair(side, side, entry, Intent(), options)
        reference = Reference(pair, options, load_samples(samples) if samples else {})
        keys = {str(link.source): link.label for link in entry.inputs}
        trials = [
            [{keys[name]: value for name, value in feeds.items()} for feeds in trial.steps]
            for trial in reference.trials
        ]
        outcomes: list[Results | RunError] = [
            {(key, step): value for step, each in enumerate(steps) for key, value in each.items()}
            for steps in keras.run(trials)
        ]
        return reference.verdict(outcomes)
    except DifferenceError as error:
        detail = str(error).replace("in the output", "in Keras")
        detail = detail.replace("in the source", "in the SavedModel")
        return Verdict("different", detail, error.max_abs_error, f"different: {detail}")
    except ChildLostError as error:
        return Verdict("unverified", f"Running the Keras model {error}.")
    except (UnverifiedError, ModelError) as error:
        return Verdict("unverified", f"It was not compared with the Keras model: {error}")
