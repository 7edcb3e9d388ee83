"""Data that git ignores, or that lies beside the project."""

from pathlib import Path

import pytest
from support import docker_daemon

from torchmatrix.basics.protocol import PROJECT
from torchmatrix.config.matrix import Workload
from torchmatrix.workflow import ignored_data

SCRIPT = """
import os
print("sum:", int(open("data/a.txt").read()) + int(open("../corpus/b.txt").read()))
open("data/a.txt", "w").write("0")
os.remove("../corpus/b.txt")
assert not any(map(os.path.exists, [".env", "data/settings.yaml"]))
hub = os.environ.get("HF_HUB_CACHE") or os.environ["HF_HOME"] + "/hub"
print("model:", open(hub + "/weights").read())
open(hub + "/downloaded", "w")
"""


@pytest.mark.parametrize("engine", ["venv", "docker"])
def test_data_and_models_are_readable_and_safe_and_secrets_stay_out(project, request, engine):
    project.write(".gitignore", "data/\n.env\n")
    project.write(".env", "KEY=abc")
    project.write("data/settings.yaml", "api_key: hunter2hunter2")
    files = [project.write("data/a.txt", "2"), project.write("../corpus/b.txt", "3")]
    project.write("../hub/hub/weights", "7" + " " * 200)
    project.write("train.py", SCRIPT)
    row = {"torch": "2.6.0", "base": docker_daemon.BASE}
    project.matrix(environments=[row], workloads=["train.py"], repeats=2, engine=engine)
    env = {"DOCKER_HOST": request.getfixturevalue("daemon").host} if engine == "docker" else {}
    done = project.run("run", env={**env, "HF_HOME": project.path.parent / "hub"})
    assert done.summary["results"][0]["metrics"] == {"sum": 5, "model": 7}
    assert [file.read_text() for file in files] == ["2", "3"]
    assert (project.path / "../hub/hub/downloaded").exists() == (engine == "venv")
    assert "as they may hold secrets: .env and data/settings.yaml" in done.text


def test_large_data_is_linked_and_what_nothing_names_is_left_out(project, tmp_path, monkeypatch):
    monkeypatch.setattr(ignored_data, "UNNAMED_BYTES", 50)
    monkeypatch.setattr(ignored_data, "OWN_COPY_BYTES", 50)
    project.write(".gitignore", "images/\nold_runs/\n*.json\n")
    project.write("tokenizer.json", '{"bos_token": "<s>"}')
    for name in ("images/a", "old_runs/a", "../sets/a", "../unnamed/a"):
        project.write(name, "x" * 100)
    project.write("code/train.py", "load('images', Path(__file__).parent.parent.parent / 'sets')")
    data = ignored_data.find(
        project.path, Workload(name="w", kind="script", target="code/train.py")
    )
    linked = data.copy_to(tree := tmp_path / "tree")
    assert linked == [f"{Path(PROJECT).parent}/sets", f"{PROJECT}/images"]
    assert (tree / PROJECT / "tokenizer.json").exists() and data.too_large == ["old_runs"]


def test_empty_folders_are_there_and_a_linked_folder_is_not_written_to(project):
    project.write(".gitignore", "out/\n")
    (project.path / "out/plots").mkdir(parents=True)
    original = project.write("../store/x.txt", "1")
    (project.path / "data").symlink_to(original.parent)
    project.write("train.py", "open('out/plots/a', 'w'); open('data/x.txt', 'r+').write('2')")
    project.matrix(environments={"torch": "2.6.0"}, workloads="train.py", repeats=1)
    project.run("run")
    assert original.read_text() == "1"
