# yaml-language-server: $schema=pipeline.schema.json
# The smallest useful pipeline: one folder of models, with no cloud account.

audit: audit

recipes:
  inference: recipes/inference.yaml

repositories:
  - name: models
    source: models
    destination: ready
    recipe: inference
