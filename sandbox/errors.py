"""What is nobody's kernel's fault; a bad kernel is a Finding. The sandbox is the lowest to raise them."""


class UsageError(Exception):
    """Bad usage or input. The message names the cause, and the command exits with status 2."""


class MachineFault(Exception):
    """The machine, the device or the network failed. Worth retrying; never blamed on a candidate."""
