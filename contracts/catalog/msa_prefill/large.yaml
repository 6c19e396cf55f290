description: The rows are sized for a real GPU, and for the B200 that the baseline needs.
target: sm_100a
reference: in_slices.py
rows:
  - {B: 1, Q: 4096, T: 4096, H: 64, HKV: 4, TOPK: 16, cu_seqlens_q: [0, 4096], cu_seqlens_k: [0, 4096]}
  - {B: 3, Q: 3072, T: 24576, H: 32, HKV: 2, TOPK: 8, cu_seqlens_q: [0, 1024, 2048, 3072], cu_seqlens_k: [0, 8192, 16384, 24576]}
probes:
  - {B: 2, Q: 80, T: 520, H: 4, HKV: 2, TOPK: 3, cu_seqlens_q: [0, 70, 80], cu_seqlens_k: [0, 515, 520]}
