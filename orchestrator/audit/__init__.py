"""Proves one candidate of a run: its record, its history, its Plans, its outputs and its speed."""
