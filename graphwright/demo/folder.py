"""Lays out the demo's folder: its pipeline file, and models under `raw/`."""

from importlib.resources import files
from pathlib import Path

from graphwright.errors import ConfigError, install_command
from graphwright.export.registry import target_class
from graphwright.runtime.sandbox import in_sandbox
from graphwright.storage.scratch import scratch_folder

_MARKER = ".graphwright-demo"
_EXPORT = "export: [litert]"
REJECTED_ON_PURPOSE = "tagger.pb"


def prepare(folder: Path) -> Path:
    """Returns the pipeline file. In an earlier demo's folder, what the user changed is kept."""
    pipeline, raw = folder / "pipeline.yaml", folder / "raw"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / _MARKER).exists():
            raise ConfigError(f"{folder} holds other files; name a new or empty folder")
        (folder / _MARKER).touch()
        if not pipeline.exists():
            pipeline.write_text(_pipeline_text(), encoding="utf-8")
        if not raw.exists():
            with scratch_folder(folder) as scratch:
                in_sandbox(_write_models, scratch.absolute() / raw.name)
                (scratch / raw.name).rename(raw)
    except OSError as error:
        raise ConfigError(f"{error.filename or folder}: {error.strerror}") from None
    return pipeline


def _pipeline_text() -> str:
    text = files(__package__).joinpath("pipeline.yaml").read_text(encoding="utf-8")
    try:
        target_class("litert")().require_installed()
    except ConfigError:
        return text.replace(_EXPORT, f"# {_EXPORT}   # needs: {install_command('litert')}")
    return text


def _write_models(folder: Path) -> None:
    """Only the sandbox imports TensorFlow, which keeps its start-up messages off the terminal."""
    from graphwright.demo.models import write_models

    write_models(folder)
