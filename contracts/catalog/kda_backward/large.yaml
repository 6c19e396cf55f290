description: The rows are sized for a real GPU.
reference: checkpointed.py
import_path: ../kda_forward
rows:
  - {T: 18432, H: 2, HV: 4, N: 9, cu_seqlens: [0, 2000, 4000, 6000, 8000, 10000, 12000, 14000, 16000, 18432]}
  - {T: 18432, H: 4, HV: 8, N: 11, cu_seqlens: [0, 1648, 3296, 4944, 6592, 8240, 9888, 11536, 13184, 14832, 16480, 18432]}
probes:
  - {T: 48, H: 1, HV: 2, N: 2}
