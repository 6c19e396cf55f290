description: The rows are sized for a real GPU, and for the B200 that the baseline needs.
target: sm_100a
reference: by_sequence.py
rows:
  - {B: 32, L: 16, H: 64, HKV: 4, PAGES: 32, TOPK: 16}
  - {B: 32, L: 8, H: 64, HKV: 4, PAGES: 64, TOPK: 16}
seeds: [direct_fragments.py]
