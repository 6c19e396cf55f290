"""What `cpu` and `cuda` share: workers that replay, and a judge outside them that holds the answers."""
