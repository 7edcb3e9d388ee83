"""Reduces tensors and arrays to small digests, from which their distance can be read.

A sum or a norm would miss a shuffle or a flipped sign. Random projections do not. The weights come
from Python's generator, so they are the same in every environment and torch's is left alone.
"""

from __future__ import annotations

import ctypes
import functools
import math
import random
import sys
import zlib
from collections.abc import Mapping
from typing import Any, Iterable, Iterator

from .protocol import Digest

MARKS = 12
WIDTH = 1024
ROWS = 1021
MIN_FOLDED_ALONE = 1 << 16
MAX_NESTING = 4
MAX_ITEMS = 256


def bytes_of(values: Any) -> bytes:
    """Returns the bytes of a tensor on the CPU, or of an array."""
    if not hasattr(values, "data_ptr"):
        return bytes(values.tobytes())
    values = values.contiguous()
    size = values.numel() * values.element_size()
    return (
        bytes((ctypes.c_char * size).from_address(values.data_ptr())) if values.data_ptr() else b""
    )


def tensors_in(value: Any, depth: int = MAX_NESTING) -> Iterator[Any]:
    """Finds them in lists, dicts, dataclasses and distributions."""
    torch = sys.modules["torch"]
    if isinstance(value, torch.Tensor):
        yield value
        return
    if hasattr(type(value), "__dataclass_fields__") or hasattr(type(value), "arg_constraints"):
        value = value if isinstance(value, Mapping) else getattr(value, "__dict__", ())
    items = list(value.values()) if isinstance(value, Mapping) else value
    if depth and isinstance(items, (list, tuple)):
        for item in items[:MAX_ITEMS]:
            yield from tensors_in(item, depth - 1)


def plain(tensor: Any) -> Any:
    """Returns its values as an ordinary real tensor on the CPU. Raises for one that has none."""
    return _ordinary(tensor).cpu()


def _ordinary(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"a {type(tensor).__name__} cannot be read")
    tensor = tensor.detach()
    if type(tensor) is not torch.Tensor:
        tensor = tensor.as_subclass(torch.Tensor)
    if tensor.is_nested:
        tensor = torch.cat([part.reshape(-1) for part in tensor.unbind()])
    elif tensor.is_quantized:
        tensor = tensor.dequantize()
    elif tensor.layout != torch.strided:
        tensor = tensor.to_sparse().coalesce().values()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor.resolve_neg()


def _signed(draws: random.Random) -> list[float]:
    """Draws a weight for each mark. None is near zero, so no part of the values is lost."""
    return [math.copysign(0.7, u) + u for u in (1.2 * draws.random() - 0.6 for _ in range(MARKS))]


@functools.lru_cache(maxsize=None)
def _weights(library: Any, device: Any = "cpu") -> tuple[Any, Any]:
    """Returns each mark's weights for the rows and the columns that values are folded into.

    If the marks shared them, a shift of all rows would vanish where their weights cancel.
    """
    draws, place = random.Random(0), {"device": device} if library.__name__ == "torch" else {}
    rows = [_signed(draws) for _ in range(ROWS)]
    columns = [[draws.gauss(0, MARKS**-0.5) for _ in range(MARKS)] for _ in range(WIDTH)]
    first, second = (library.asarray(w, dtype=library.float64, **place) for w in (rows, columns))
    return first, second


def is_on_a_device(values: Any) -> bool:
    return hasattr(values, "data_ptr") and values.device.type != "cpu"


def _fingerprint(piece: Any) -> bytes:
    """Stands for its bits. On a GPU that is a sum of whole numbers, which is exact in any order."""
    if not is_on_a_device(piece):
        return bytes_of(piece)
    torch = sys.modules["torch"]
    bits = piece.contiguous().view(torch.int16 if piece.element_size() > 1 else torch.int8).long()
    places = torch.arange(1, len(bits) + 1, device=bits.device)
    return str(int((bits * (places * 2654435761 % 2**31 + 1)).sum())).encode()


class Digester:
    """Takes tensors or NumPy arrays, at one time or at several, and gives one digest.

    With `masks`, a value that masks a logit, such as -1e9, counts as not finite.
    """

    def __init__(self, masks: bool = True) -> None:
        self.masks = masks
        self.layouts: list[str] = []
        self.waiting: dict[tuple[Any, Any], bytearray] = {}
        """Small tensors wait here by library and dtype, since folding them together is faster."""
        self.checksum = self.whole_checksum = self.not_finite = self.count = 0
        self.epsilon = self.squares = 0.0
        self.few: list[float] = []
        self.marks = [0.0] * MARKS
        self.draws = random.Random(1)
        """Each piece gets weights of its own, so that two pieces cannot swap unseen."""

    def add(self, many: Iterable[Any]) -> Digester:
        for values in many:
            name = f"{values.dtype}".replace("torch.", "")
            library = sys.modules["torch" if hasattr(values, "data_ptr") else "numpy"]
            if library.__name__ == "torch":
                values = _ordinary(values)
            elif "complex" in name:
                values = library.stack([values.real, values.imag], -1)
            self.layouts.append(f"{name}{list(values.shape)}")
            if "float" in str(values.dtype):
                self.epsilon = max(self.epsilon, float(library.finfo(values.dtype).eps))
            if math.prod(values.shape) >= MIN_FOLDED_ALONE:
                self._fold_in_pieces(library, values)  # where it lies, and without a whole copy
                continue
            waiting = self.waiting.setdefault((library, values.dtype), bytearray())
            waiting += bytes_of(values.cpu() if library.__name__ == "torch" else values)
            if len(waiting) > ROWS * WIDTH:
                self._fold_waiting()
        return self

    def digest(self) -> Digest:
        self._fold_waiting()
        layout = " ".join(self.layouts)
        if len(self.layouts) > 3:
            dtypes = " ".join(sorted({one.partition("[")[0] for one in self.layouts}))
            layout = f"{len(self.layouts)} of {dtypes} #{zlib.crc32(layout.encode()):x}"
        marks, norm = self.marks if self.count > MARKS else self.few, math.sqrt(self.squares)
        return Digest(
            layout, self.checksum, self.whole_checksum, self.epsilon, self.not_finite, norm, marks
        )

    def _fold_waiting(self) -> None:
        for (library, dtype), data in self.waiting.items():
            if data:
                self._fold_in_pieces(library, library.frombuffer(data, dtype=dtype))
        self.waiting = {}

    def _fold_in_pieces(self, library: Any, values: Any) -> None:
        flat, is_whole = values.reshape(-1), "float" not in str(values.dtype)
        for start in range(0, len(flat), ROWS * WIDTH):
            piece = flat[start : start + ROWS * WIDTH]
            self.checksum = zlib.crc32(bits := _fingerprint(piece), self.checksum)
            if is_whole:
                self.whole_checksum = zlib.crc32(bits, self.whole_checksum)
            if not (is_whole and self.epsilon):
                is_a_tensor = library.__name__ == "torch"
                self._fold(library, piece.double() if is_a_tensor else piece.astype("float64"))

    def _fold(self, library: Any, values: Any) -> None:
        squares = float(values @ values)
        if not squares < (1e8 if self.masks else 1e290):
            finite = abs(values) < 1e140
            if self.masks:
                finite &= (values > -1e8) & (values != -1e4) & (values != -65504)
            self.not_finite += len(values) - int(finite.sum())
            values = library.where(finite, values, library.zeros_like(values))
            squares = float(values @ values)
        self.squares += squares
        self.count += len(values)
        self.few += values.tolist() if self.count <= MARKS else []
        rows, columns = _weights(library, values.device if is_on_a_device(values) else "cpu")
        whole, rest = divmod(len(values), WIDTH)
        marks = values[: whole * WIDTH].reshape(whole, WIDTH) @ columns
        marks = (rows[:whole] * marks).sum(0)
        if rest:
            marks = marks + rows[whole] * (values[whole * WIDTH :] @ columns[:rest])
        weighted = zip(self.marks, _signed(self.draws), marks.tolist())
        self.marks = [old + weight * new for old, weight, new in weighted]
