# yaml-language-server: $schema=../recipe.schema.json
# Turns training off and removes what only training needed. Each model keeps its container.

rewrites:
  - freeze: {training: auto}
  - prune
  - const_import
