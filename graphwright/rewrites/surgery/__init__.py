"""Edits that prune, fold and freeze_variables share."""
