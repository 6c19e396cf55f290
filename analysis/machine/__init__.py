"""The simulator: decoded kernels, memory, and the scheduler that runs lanes in lockstep."""
