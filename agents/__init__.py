"""Model, command and tuner agents. They propose; all else they must ask of their desk."""
