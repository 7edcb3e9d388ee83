"""Just enough of torch for the probe and the launcher. The wheel's builder appends the version."""

import random
import types

_draws = random.Random()


class Tensor:
    def __init__(self, total):
        self.total = total

    def __matmul__(self, other):
        return Tensor(self.total * other.total**0.5)

    def sum(self):
        return self.total

    def tobytes(self):
        return self.total.to_bytes(8, "big", signed=True)


def ones(rows, columns=1, device="cpu"):
    if device != "cpu":
        raise RuntimeError("Found no NVIDIA driver on your system.")
    return Tensor(rows * columns)


def manual_seed(seed):
    _draws.seed(seed)


def rand():
    return _draws.random()


def get_num_threads():
    return 1


default_generator = types.SimpleNamespace(get_state=lambda: Tensor(hash(_draws.getstate()[1])))
cuda = types.SimpleNamespace(is_initialized=lambda: False, is_available=lambda: False)
version = types.SimpleNamespace(cuda=None)
