"""Comparing models: each works on every problem of a suite at an equal budget, and the results are paired."""
