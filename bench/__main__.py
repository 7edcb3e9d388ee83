"""Runs `python bench ROLE`, with this folder under a name that cannot shadow a user's module."""

import importlib
import importlib.util
import os
import sys

folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
spec = importlib.util.spec_from_file_location("_torchmatrix", os.path.join(folder, "__init__.py"))
assert spec is not None and spec.loader is not None
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])

if __name__ == "__main__":
    importlib.import_module("_torchmatrix." + sys.argv[1]).main()
