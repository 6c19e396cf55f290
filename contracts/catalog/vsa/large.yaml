description: The rows are sized for a real GPU, and for the B200 that the baseline needs.
target: sm_100a
reference: in_slices.py
rows:
  - {S: 23296, H: 12, TOPK: 73}
  - {S: 4096, H: 8, TOPK: 32}
probes:
  - {S: 576, H: 1, TOPK: 3}
