"""Jinja templates, and their rendering within a model's context."""
