"""Reads a loss curve from what a script or a command printed."""

from torchmatrix.measure import output

MAX_POINTS = 200
MAX_LINES = 2000


def printed_curve(text: str, declared: dict[str, str]) -> list[tuple[int, float]]:
    """Returns the curve of the loss that is printed most often. Its points count its lines."""
    patterns = {name: pattern for name, pattern in declared.items() if "loss" in name.lower()}
    lines = [line for line in text.splitlines() if patterns or "loss" in line.lower()]
    curves: dict[str, list[float]] = {}
    stride = 1 + len(lines) // MAX_LINES
    for line in lines[::stride]:
        for name, value in output.numbers(line, patterns).items():
            if name in patterns or name.lower().endswith("loss"):
                curves.setdefault(name, []).append(value)
    values = max(curves.values(), key=len, default=[])
    points = [(1 + place * stride, value) for place, value in enumerate(values)]
    return points[:: 1 + len(points) // MAX_POINTS] if len(points) > 1 else []
