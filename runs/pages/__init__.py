"""Pages in a browser: the live view of a run, and the same as one file. They only read."""
