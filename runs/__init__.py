"""The record of a run: one DuckDB file and one git repository, both only ever appended to."""
