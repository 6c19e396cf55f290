"""Solutions written for other benchmarks, taken as they are."""
