"""The gate, the search and the Ray fleet."""
