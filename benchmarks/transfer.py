"""One large model from S3 to S3, against a plain boto3 download and upload."""

import os
import shutil
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.measure import graphwright, in_turn, python
from benchmarks.models import dense_model, write
from support.s3 import DUMMY_AWS, running_server

MEBIBYTES = (128, 512)
ROUNDS = 5
WIDTH = 1024  # A weight takes 4 MiB.

_BOTO3 = """
import sys, tempfile, boto3
bucket, source, output = sys.argv[1:]
s3 = boto3.client("s3")
with tempfile.TemporaryDirectory() as folder:
    s3.download_file(bucket, source, f"{folder}/model.pb")
    s3.upload_file(f"{folder}/model.pb", bucket, output)
"""


def run(scratch: Path) -> None:
    if not shutil.which("minio"):
        print("Skipped: minio is not on PATH")
        return
    recipe = scratch / "recipe.yaml"
    recipe.write_text("rewrites: [const_import]")
    with patch.dict(os.environ, DUMMY_AWS), running_server("minio", scratch) as minio:
        os.environ["AWS_ENDPOINT_URL"] = minio.endpoint
        for mebibytes in MEBIBYTES:
            bucket = minio.new_bucket()
            model = write(scratch / "model.pb", dense_model(mebibytes // 4, WIDTH))
            bucket.client.upload_file(str(model), bucket.name, "raw.pb")
            options = [
                "-o",
                bucket.uri("out.pb"),
                "--recipe",
                recipe,
                "--audit",
                bucket.uri("audit"),
            ]
            commands = {
                "boto3": python("-c", _BOTO3, bucket.name, "raw.pb", "out.pb"),
                "graphwright": graphwright("rewrite", bucket.uri("raw.pb"), *options),
            }
            found = in_turn(commands, ROUNDS, partial(bucket.delete, "out.pb"))
            for name, each in found.items():
                ratio = each.seconds / found["boto3"].seconds
                print(f"{mebibytes} MiB, {name:<12}{each}{ratio:7.2f} times boto3's time")
