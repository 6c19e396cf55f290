"""Runs a candidate on tensors that hold no data, and writes down what it does. Runs in the sandbox."""
