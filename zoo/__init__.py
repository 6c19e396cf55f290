"""Example kernels and manuals, searchable offline."""
