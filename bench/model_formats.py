"""Loads a saved model as its format's own loader does, and runs it on inputs that repeat."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import math
import os
import pickle
import random
import re
import sys
import zipfile
from typing import Any, Iterator

from .digests import tensors_in

MAX_INPUT_VALUES = 2_000_000
_ONNX_TYPES = {"float": "float32", "double": "float64"}


def load(path: str, **options: Any) -> Any:
    suffix, names = os.path.splitext(path)[1], ""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = " ".join(archive.namelist())
    if suffix == ".onnx":
        return _of_onnx(path)
    if suffix == ".safetensors":
        library = "torch" if importlib.util.find_spec("torch") else "numpy"
        return importlib.import_module(f"safetensors.{library}").load_file(path)
    if suffix in (".pkl", ".pickle", ".joblib") and not names:
        with contextlib.suppress(ImportError):
            return importlib.import_module("joblib").load(path)  # it reads plain pickles too
        with open(path, "rb") as file:
            return pickle.load(file)
    torch = importlib.import_module("torch")
    if re.search("archive_format|serialized_exported_program", names):
        return importlib.import_module("torch.export").load(path)
    if "/constants.pkl" in names:
        return torch.jit.load(path, "cpu")
    return torch.load(path, "cpu", **options)


def _of_onnx(path: str) -> Any:
    if importlib.util.find_spec("onnxruntime"):
        runtime = importlib.import_module("onnxruntime")
        return runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    model = importlib.import_module("onnx").load(path)
    importlib.import_module("onnx.checker").check_model(model)
    return model


def _values(dtype: str, shape: list[int]) -> list[float]:
    """Whole numbers are 0 or 1, which suits a token, a class and a mask."""
    draws, count = random.Random(0), math.prod(shape)
    if count > MAX_INPUT_VALUES:
        raise ValueError("its input is too large to make up")
    return [draws.gauss(0, 1) if "float" in dtype else (place + 1) % 2 for place in range(count)]


def _onnx_outputs(model: Any) -> list[Any]:
    numpy = importlib.import_module("numpy")
    if hasattr(model, "get_inputs"):
        inputs = [(one.name, one.type[7:-1], one.shape) for one in model.get_inputs()]
    else:
        dtype_of = importlib.import_module("onnx.helper").tensor_dtype_to_np_dtype
        weights = {weight.name for weight in model.graph.initializer}
        kinds = ((i.name, i.type.tensor_type) for i in model.graph.input if i.name not in weights)
        inputs = [
            (name, str(dtype_of(kind.elem_type)), [d.dim_value for d in kind.shape.dim])
            for name, kind in kinds
        ]
        model = importlib.import_module("onnx.reference").ReferenceEvaluator(model)
    feed = {}
    for name, kind, sizes in inputs:
        dtype = _ONNX_TYPES.get(kind, kind)
        shape = [size if isinstance(size, int) and size > 0 else 2 for size in sizes]
        feed[name] = numpy.asarray(_values(dtype, shape), dtype).reshape(shape)
    return list(model.run(None, feed))


def _guessed_inputs(torch: Any, module: Any, layouts: list[str]) -> Iterator[list[Any]]:
    """Yields inputs like those of the program's models, and then what its weights suggest."""
    for weight in [one for one in module.parameters() if one.ndim > 1][:1]:
        shape = [2, weight.shape[1], *[32] * (weight.ndim - 2)]
        layouts = [*layouts, f"{str(weight.dtype)[6:]}{shape}", "int64[2, 8]"]
    for layout in layouts:
        kinds = [(d, json.loads(s)) for d, s in re.findall(r"(\w+)(\[[\d, ]*\])", layout)]
        with contextlib.suppress(ValueError, AttributeError):
            yield [torch.tensor(_values(d, s)).to(getattr(torch, d)).reshape(s) for d, s in kinds]


def _module_outputs(torch: Any, module: Any, layouts: list[str]) -> list[Any]:
    problem: Exception = ValueError("no input is known")
    for inputs in _guessed_inputs(torch, module, layouts):
        try:
            return list(tensors_in(module(*inputs)))
        except Exception as error:
            problem = error
    raise problem


def _torch_outputs(torch: Any, model: Any, layouts: list[str]) -> list[Any]:
    with torch.no_grad():
        if not hasattr(model, "example_inputs"):
            return _module_outputs(torch, model.eval(), layouts)
        args, options = model.example_inputs
        return list(tensors_in(model.module()(*args, **options)))


def outputs(model: Any, layouts: list[str]) -> list[Any]:
    """Returns none for what is only weights, and for a model whose outputs are random."""
    if type(model).__module__.startswith("onnx"):
        first, again = (_onnx_outputs(model) for _ in range(2))
    elif (torch := sys.modules.get("torch")) and (
        isinstance(model, torch.nn.Module) or type(model).__name__ == "ExportedProgram"
    ):
        first, again = (_torch_outputs(torch, model, layouts) for _ in range(2))
    else:
        return []
    pairs = ((a, b) for a, b in zip(first, again) if hasattr(a, "shape"))
    # A second call of TorchScript may be optimised, and round otherwise.
    is_random = any(
        a.shape != b.shape or (abs(1.0 * a - 1.0 * b) > 1e-3 * abs(1.0 * a) + 1e-4).any()
        for a, b in pairs
    )
    return [] if is_random else first
