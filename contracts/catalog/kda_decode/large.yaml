description: The rows are sized for a real GPU.
rows:
  - {B: 128, L: 1, H: 16, HV: 32}
  - {B: 32, L: 4, H: 16, HV: 16}
