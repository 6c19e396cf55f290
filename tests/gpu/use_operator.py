"""Run in an exported package's folder: its own test, a side stream, a CUDA graph, and the cost of a call."""

import json
import time
import unittest

import exported
import test_operator
import torch

CALLS = 1000

result = unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromModule(test_operator))
assert result.wasSuccessful() and not result.skipped

arguments = test_operator.arguments(test_operator.CASES[0])
wanted = exported.run(*arguments)
torch.cuda.synchronize()
with torch.cuda.stream(torch.cuda.Stream()):
    assert torch.equal(exported.run(*arguments), wanted)

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    replayed = exported.run(*arguments)
replayed.zero_()
graph.replay()
assert torch.equal(replayed, wanted)

began = time.perf_counter()
for _ in range(CALLS):
    exported.run(*arguments)
torch.cuda.synchronize()
print(json.dumps({"call_us": (time.perf_counter() - began) * 1e6 / CALLS}))
