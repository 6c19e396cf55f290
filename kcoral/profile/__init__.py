"""Short readings that name a kernel's bottleneck, from the simulator's counters or NVIDIA's tools."""
