"""A candidate as files that need no Shoal."""
