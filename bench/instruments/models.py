"""Loads the models that each side saved, and runs those that can be run.

It does so as the program ends, when the classes that they name are defined. Its options name the
`writers` whose files were handed over, and the layouts of the `inputs` that models were seen with.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
import threading
import warnings
import zipfile
from itertools import zip_longest
from typing import Any, Iterator

from .. import model_formats
from ..clock import Clock
from ..contents import Content
from ..places import in_scratch
from ..protocol import CHECKPOINT
from . import Instrument

MAX_LOADED = 32


def _chosen(names: list[str]) -> list[str]:
    """Takes one from each series in turn, its last first, so that no model is crowded out."""
    series: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: (len(name), name), reverse=True):
        if re.search(CHECKPOINT, name):
            series.setdefault(re.sub(r"\d+", "", name), []).append(name)
    return [name for turn in zip_longest(*series.values()) for name in turn if name][:MAX_LOADED]


def _attempt(path: str, **options: Any) -> tuple[Any, str]:
    try:
        return model_formats.load(path, **options), ""
    except Exception as error:
        return None, f"{type(error).__name__}: {error}".replace(path, "it")[:400]


class Models(Instrument):
    def __init__(self, clock: Clock, options: Any) -> None:
        super().__init__(clock, options)
        self.loaded: list[dict[str, Any]] = []
        self.writers = [*options["writers"]] if isinstance(options, dict) else []
        # This comes before `atexit`, where torch takes its operators away.
        getattr(threading, "_register_atexit", bool)(self._load_all)

    def _load_all(self) -> None:
        writers, self.writers = self.writers, []
        for place, writer in enumerate(writers if os.getpid() == self.clock.pid else []):
            packed = f"{self.clock.job.handed_over}/{place}"
            with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(packed) as archive:
                self.loaded += [{"writer": writer, **one} for one in self._of_archive(archive)]

    def stop(self) -> dict[str, object]:
        self._load_all()
        return {"loaded": self.loaded}

    def _of_archive(self, archive: zipfile.ZipFile) -> Iterator[dict[str, Any]]:
        """All files are unpacked, since a model may keep its weights in another beside it."""
        entries = {entry.comment.decode(): entry for entry in archive.infolist()}
        with tempfile.TemporaryDirectory(dir=in_scratch()) as folder:
            paths = {name: f"{folder}/{name.replace('..', 'up')}" for name in entries}
            for name, path in paths.items():
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with archive.open(entries[name]) as source, open(path, "wb") as file:
                    shutil.copyfileobj(source, file)
            with warnings.catch_warnings(), self.clock.aside():
                warnings.simplefilter("ignore")
                yield from (self._of_file(name, paths[name]) for name in _chosen([*entries]))

    def _of_file(self, name: str, path: str) -> dict[str, Any]:
        model, error = _attempt(path)
        if is_restricted := "weights_only" in error or "Weights only" in error:
            model, error = _attempt(path, weights_only=False)
        found = {"file": name, "error": error, "is_restricted": is_restricted}
        try:
            outputs = None if error else model_formats.outputs(model, self.options["inputs"])
        except Exception as problem:
            return {**found, "run_error": f"{type(problem).__name__}: {problem}"[:400]}
        if outputs:
            (content := Content()).add_structure(
                {f"output {n}": v for n, v in enumerate(outputs, 1)}
            )
            found["outputs"] = {"name": name, "form": "values", **content.fields()}
        return found


INSTRUMENT = Models
