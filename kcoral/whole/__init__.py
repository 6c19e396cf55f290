"""Solutions that cannot be traced, and so run whole in a worker that holds no answers."""
