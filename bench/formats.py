"""Opens a file of a known format, inside the environment. No loader here runs a file's code."""

from __future__ import annotations

import bz2
import contextlib
import csv
import gzip
import importlib
import io
import json
import lzma
import os
import pickle
import sqlite3
import types
import zipfile
from typing import IO, Any, Callable, Iterator

MAX_PARSED_BYTES = 20 << 20
UNPACKERS: dict[bytes, Callable[[str], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_REBUILDERS = {
    *("_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter", "Size", "OrderedDict"),
    *("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar", "encode", "NumpyArrayWrapper"),
}
_THEIR_HOMES = ("torch", "numpy", "collections", "_codecs", "joblib")
_EXPORTED_TYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "half", "float", "double"), 1)),
    12: "bool",
    13: "bfloat16",
}
_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


class Inert(dict):  # type: ignore[type-arg]
    """Stands for any object of a pickle, and only holds what it was given."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(enumerate(args), **kwargs)

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {"state": state})

    def extend(self, items: Any) -> None:
        self.update(enumerate(items, len(self)))

    def append(self, item: Any) -> None:
        self.extend([item])


def _inert(unpickler: Any) -> Any:
    def find_class(self: Any, module: str, name: str) -> Any:
        is_rebuilder = name in _REBUILDERS and module.partition(".")[0] in _THEIR_HOMES
        self.has_objects |= not is_rebuilder
        return (
            unpickler.find_class(self, module, name) if is_rebuilder else type(name, (Inert,), {})
        )

    return type("InertUnpickler", (unpickler,), {"find_class": find_class, "has_objects": False})


def _pickled(file: IO[bytes]) -> tuple[Any, Any]:
    """Returns what a pickle holds, and the unpickler that read it."""
    with contextlib.suppress(Exception):
        return (reader := _inert(pickle.Unpickler)(file)).load(), reader
    file.seek(0)  # joblib puts its arrays between the pickle's own instructions
    unpickler = _inert(importlib.import_module("joblib.numpy_pickle").NumpyUnpickler)
    takes_order = "ensure_native_byte_order" in unpickler.__init__.__code__.co_varnames
    return (reader := unpickler(file.name, file, *[True] * takes_order)).load(), reader


def _rows(header: list[str], rows: Any) -> Iterator[tuple[str, Any]]:
    for row in rows:
        names = [*header, *(f"column {chr(97 + n % 26) * (1 + n // 26)}" for n in range(len(row)))]
        yield from zip(names, row)


def _table(path: str, head: bytes) -> Iterator[tuple[str, Any]]:
    with open(path, newline="", encoding="utf-8-sig") as file:
        rows = csv.reader(file, "excel-tab" if b"\t" in head[:200] else "excel")
        first = next(rows)
        has_header = any(cell[:1].isalpha() for cell in first)
        yield from _rows(first, rows) if has_header else _rows([], [first, *rows])


def _database(path: str) -> Iterator[tuple[str, Any]]:
    with contextlib.closing(sqlite3.connect(path)) as database:
        tables = database.execute("select name from sqlite_master where type = 'table' order by 1")
        for (name,) in tables.fetchall():
            rows = database.execute('select * from "{}"'.format(name.replace('"', '""')))
            yield from _rows([f"{name} {column[0]}" for column in rows.description], rows)


def _arrow(path: str, module: str) -> dict[str, Any]:
    table = importlib.import_module(module).read_table(path)
    columns = {name: table[name].to_numpy() for name in table.column_names}
    return {n: v if v.dtype.kind in "biufc" else table[n].to_pylist() for n, v in columns.items()}


def _hdf5(group: Any) -> Any:
    return {name: _hdf5(group[name]) for name in group} if hasattr(group, "keys") else group[()]


def whole_zip(path: str) -> zipfile.ZipFile:
    """Refuses a row of archives, as in a distributed checkpoint, of which zipfile sees the last."""
    archive = zipfile.ZipFile(path)
    if min(member.header_offset for member in archive.infolist()):
        archive.close()
        raise ValueError("more than one archive")
    return archive


def _of_torch(path: str | IO[bytes]) -> Any:
    inert = types.SimpleNamespace(Unpickler=_inert(pickle.Unpickler), __name__="inert")
    return importlib.import_module("torch").load(path, "cpu", inert, weights_only=False)


def _exported_weights(archive: zipfile.ZipFile) -> dict[str, Any]:
    """The rest of torch.export's file is a release's own, and each lays it out in another way."""
    torch, found = importlib.import_module("torch"), {}
    for name in archive.namelist():
        if name.endswith(("serialized_state_dict.pt", "weights/model.pt")):
            found.update(_of_torch(io.BytesIO(archive.read(name))))
        elif name.endswith("weights_config.json"):
            for key, about in json.loads(archive.read(name))["config"].items():
                data = archive.read(f"{os.path.dirname(name)}/{about['path_name']}")
                meta = about["tensor_meta"]
                dtype = getattr(torch, _EXPORTED_TYPES[meta["dtype"]])
                flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0)
                sizes, strides = ([n["as_int"] for n in meta[k]] for k in ("sizes", "strides"))
                found[key] = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
    return found


def load(path: str, suffix: str, head: bytes) -> tuple[str, Any]:
    """Returns the file's form, and its content or its named values. Raises for any other format."""
    is_small = os.path.getsize(path) < MAX_PARSED_BYTES
    if suffix in (".npy", ".npz"):
        loaded = importlib.import_module("numpy").load(path, mmap_mode="r", allow_pickle=False)
        return "values", dict(loaded) if suffix == ".npz" else loaded
    if suffix == ".safetensors":
        return "values", importlib.import_module("safetensors.torch").load_file(path)
    if suffix in _IMAGES:
        pixels = importlib.import_module("PIL.Image").open(path)
        return "values", importlib.import_module("numpy").asarray(pixels)
    if suffix in (".csv", ".tsv") and is_small:
        return "values", _table(path, head)
    if head.startswith(b"SQLite format") and is_small:
        return "values", _database(path)
    if head.startswith((b"PAR1", b"ARROW1")):
        return "values", _arrow(
            path, "pyarrow.parquet" if b"PAR1" in head[:4] else "pyarrow.feather"
        )
    if head.startswith(b"\x89HDF"):
        return "objects", _hdf5(importlib.import_module("h5py").File(path))
    if head.startswith(b"PK"):
        with whole_zip(path) as archive:
            names = {os.path.basename(name) for name in archive.namelist()}
            if names & {"archive_format", "serialized_exported_program.json"}:
                return "objects", _exported_weights(archive)
        if "data.pkl" in names and "constants.pkl" not in names:  # TorchScript holds code
            return "objects", _of_torch(path)
    with open(path, "rb") as file:
        if suffix in (".pkl", ".pickle") or (head[:1] == b"\x80" and head[1:2] in b"\2\3\4\5"):
            content, reader = _pickled(file)
            if not file.read(1):  # or the pickle was only the start, as in torch's first format
                return "objects" if reader.has_objects else "pickled", content
        elif suffix == ".json" and is_small:
            return "values", json.load(file)
    raise ValueError("no known format")
