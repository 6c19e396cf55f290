"""Reads the problems of other suites into contracts."""
