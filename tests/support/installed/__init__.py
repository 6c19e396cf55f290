"""The kernels of the installed tirx-kernels, each with a launch and a reference of our own in PyTorch."""

from . import attention, norms, products, quantizers, recurrences, selection  # noqa: F401
from .kernel import KERNELS, Installed

__all__ = ["KERNELS", "Installed"]
