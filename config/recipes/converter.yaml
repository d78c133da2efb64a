# yaml-language-server: $schema=../recipe.schema.json
# Prepares a frozen graph for a converter: SVDF cells as single ops, BCQ data that will survive
# conversion, and one encoding for every constant.

rewrites:
  - cluster: {patterns: [svdf], form: function}
  - bcq: {mode: preserve}
  - const_import: {dialect: canonical}
