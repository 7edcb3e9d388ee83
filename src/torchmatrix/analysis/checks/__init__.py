"""The checks that make up the gate. The worst kind of finding comes first."""

from torchmatrix.analysis.checks import coverage, learning, memory, notices, numbers, speed

CHECKS = [
    numbers.CHECK,
    learning.CHECK,
    speed.CHECK,
    memory.CHECK,
    notices.CHECK,
    coverage.CHECK,
]

VERBS = {"crash": "crashes", **{kind: verb for c in CHECKS for kind, verb in c.verbs.items()}}
