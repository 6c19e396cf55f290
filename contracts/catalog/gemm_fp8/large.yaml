description: The rows are sized for a real GPU. The baseline is torch._scaled_mm, which is cuBLAS or CUTLASS.
baseline: {function: baseline.py:run, name: torch._scaled_mm, fallback: eager}
rows:
  - {M: 4096, N: 4096, K: 4096}
  - {M: 1024, N: 8192, K: 2048}
