"""One file for each runtime that a model is run in. They measure, and judge nothing."""
