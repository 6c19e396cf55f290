"""KCoral owns the devices: one queue for every check, timing and profile, here or over HTTP."""
