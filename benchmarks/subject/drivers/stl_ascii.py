"""This script saves one triangle as an ASCII STL file and prints that file."""

import tempfile
from pathlib import Path

import numpy as np
from stl import Mode, mesh

data = np.zeros(1, dtype=mesh.Mesh.dtype)
data["vectors"][0] = [[0, 0, 0], [1.5, 0, 0], [0, 2.25, 0]]
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "triangle.stl"
    mesh.Mesh(data, name="triangle").save(str(path), mode=Mode.ASCII)
    print(path.read_text())
