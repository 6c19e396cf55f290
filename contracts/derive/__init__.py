"""Writes a contract from a user's function and example calls."""
