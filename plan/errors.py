"""A bad kernel is a result (a Finding). These are the things that are nobody's kernel's fault."""


class UsageError(Exception):
    """Bad usage or input. The message names the cause, and the command exits with status 2."""


class MachineFault(Exception):
    """The machine, the device or the network failed. Worth retrying; never blamed on a candidate."""
