"""`graphwright serve`: the nightly schedule and the upload trigger."""

from pathlib import Path

import click


@click.command()
@click.argument("pipeline", metavar="PIPELINE.yaml", type=click.Path(path_type=Path))
def serve(pipeline: Path) -> None:
    """Run the pipeline every night and after each upload, until stopped.

    Registers its deployments with the Prefect server at PREFECT_API_URL, or else starts a local
    server. The file's `nightly` and `uploads` keys say when runs start.

    \b
    Example:
      graphwright serve pipeline.yaml
    """
    from graphwright.flows.serve import serve_pipeline

    serve_pipeline(pipeline)
