"""Turns a graph into a program that is safe to run, on a copy that is never written."""
