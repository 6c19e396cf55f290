"""Counted work, and the timing of one CTA."""
