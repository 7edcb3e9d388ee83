import gzip
import json

from torchmatrix.analysis.insights.operators import OUTSIDE


def test_the_operator_behind_a_slowdown_comes_first(project, real_torch):
    project.write(
        "train.py",
        """
        import os, torch
        values = torch.rand(64, 4096, requires_grad=True)
        for _ in range(30):
            values.tanh().sum().backward()
            values.sort() if os.environ.get("SLOW") else values.abs()
        """,
    )
    rows = [{"name": "old"}, {"name": "new", "env": {"SLOW": 1}}]
    project.matrix(
        defaults={"interpreter": real_torch}, environments=rows, workloads=["train.py"], repeats=1
    )
    done = project.run("explain", expect=3)
    explanation = done.results["new"]["explanation"]
    first = explanation["operators"][0]
    assert (first["name"], first["shapes"].split(", ")[0]) == ("aten::sort", "64x4096")
    assert first["baseline_calls"] == 0 and first["calls"] in (30, 60)  # it may call itself
    assert "aten::sort" in explanation["appeared"] and "aten::abs" in explanation["vanished"]
    assert OUTSIDE in done.stdout
    trace = json.loads(gzip.decompress((done.folder / explanation["traces"][1]).read_bytes()))
    assert any(event["name"] == "aten::sort" for event in trace["traceEvents"])


def test_ops_times_and_fingerprints_each_operator(project, real_torch):
    workload = {"builtin": "ops", "params": {"passes": 1}}
    project.matrix(
        environments=[{"name": "a", "interpreter": real_torch}], workloads=[workload], repeats=1
    )
    done = project.run("run")
    (pilot,), (sample,) = done.lines("pilots"), done.lines()
    assert len(sample["parts"]) >= 36 and sample["parts"].keys() == sample["metrics"].keys()
    assert sum(sample["parts"].values()) <= sample["seconds"]
    assert sample["metrics"] == pilot["metrics"]


def test_only_the_parts_that_changed_are_listed(project):
    project.write(
        "parts.py",
        """
        import time, torch
        def steps(params, device):
            yield
            for part in ("steady", "changed"):
                slow = part == "changed" and torch.__version__ == "2.7.1"
                until = time.process_time() + (0.3 if slow else 0.05)
                while time.process_time() < until:
                    pass
                yield {"part": part}
        """,
    )
    project.matrix(
        environments=[{"torch": ["2.6.0", "2.7.1"]}], workloads=[{"steps": "parts.py"}], repeats=6
    )
    done = project.run("run")
    assert "changed: " in done.stdout and "steady" not in done.stdout
