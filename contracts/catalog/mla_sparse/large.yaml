description: The rows are sized for a real GPU, and for the B200 that the baseline needs.
target: sm_100a
reference: in_slices.py
rows:
  - {Q: 386, H: 128, K: 1152, WINDOW_PAGES: 128, PAGES: 512}
  - {Q: 12, H: 64, K: 640, WINDOW_PAGES: 6, PAGES: 96}
seeds: [split_channels.py]
probes:
  - {Q: 5, H: 8, K: 200, WINDOW_PAGES: 1, PAGES: 3}
