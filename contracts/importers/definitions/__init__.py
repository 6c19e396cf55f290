"""The definitions and workloads of SOL-ExecBench and FlashInfer-Bench."""
