"""Decides from listings which models need work, and where each output goes."""
