description: The rows are sized for a real GPU.
rows:
  - {T: 8192, H: 4, HV: 8, N: 20}
  - {T: 32768, H: 4, HV: 8, N: 128}
