"""What one side saves, in the other side."""

from support.upgrade import failing
from test_results import PLAIN, check

SAVE = PLAIN + "open('model.own', 'w').write('weight 0.5')\nprint('loss: 0.25')\n"


def cells(done):
    models = done.results["new"]["models"]
    return {file.pop("name"): list(file.values()) for file in models["files"]}, models["rollback"]


def with_reader(project, code, expect, writer=SAVE, **keys):
    project.write("load.py", PLAIN + "text = open('model.own').read()\n" + code)
    workloads = [{"script": "train.py", "reader": "python load.py"}]
    return check(project, writer, workloads=workloads, expect=expect, **keys)


def test_a_reader_has_to_give_the_same_outputs_beside_its_clock(project):
    code = "print('took', time.time(), 'output', 0.5 + NEW * {})"
    done = with_reader(project, code.format(1e-7), 0)
    assert cells(done) == ({"the reader": ["loads", *["same outputs"] * 2, "loads"]}, "safe")
    done = with_reader(project, code.format(0.01), 1)
    assert "on the baseline's files, the reader gives other outputs" in failing(done)[0]["message"]


def test_a_failed_rollback_is_reported_and_fails_only_if_the_gate_asks(project):
    writer = PLAIN + "open('model.own', 'w').write(f'format 1.0.{NEW:d}')\nprint('loss: 0.25')"
    code = "assert NEW or text.endswith('0'), 'a later format'"
    done = with_reader(project, code, 0, writer)
    assert cells(done) == ({"the reader": ["loads", "loads", "fails", "loads"]}, "unsafe")
    assert "a rollback is unsafe" in done.text
    done = with_reader(project, code, 1, writer, gate={"rollback": "fail"})
    assert "load.py:4: AssertionError: a later format" in failing(done)[0]["message"]


def test_a_reader_that_never_works_is_no_pass(project):
    assert (
        "the reader: on the baseline's own files it fails" in with_reader(project, "1 / 0", 3).text
    )


def test_every_model_of_a_series_is_loaded_and_so_is_one_that_only_the_candidate_saves(project):
    code = """
import pickle
def load(side): assert side in (None, NEW)
class Model:
    def __reduce__(self): return load, ({0: False, 5: True}.get(n),)
for n in range(5 + NEW):
    pickle.dump(Model(), open(f"stage{n}.pkl", "wb"))
"""
    table, rollback = cells(check(project, PLAIN + code, expect=1))
    assert table["stage0.pkl"][:2] == ["loads", "fails"]
    assert (table["stage5.pkl"], rollback) == (["", "", "fails", "loads"], "unsafe")


def test_real_formats_are_loaded_and_run_with_no_setting(project, real_torch):
    code = """
import torch
torch.manual_seed(0)
model, example = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.Tanh()), torch.ones(3, 4)
print(model(example).tolist())
torch.save(model.state_dict(), "weights.pt")
torch.jit.script(model).save("scripted.pt")
torch.save(model, "whole.pt")
torch.export.save(torch.export.export(model, (example,)), "exported.pt2")
if NEW:  # as a release might
    torch.nn.Tanh.forward = lambda self, x: x.sigmoid()
"""
    table, rollback = cells(check(project, PLAIN + code, python=real_torch, expect=1))
    assert {name: own[1] for name, own in table.items()} == {
        "weights.pt": "loads",
        "scripted.pt": "same outputs",
        "exported.pt2": "same outputs",
        "whole.pt": "other outputs",
    }
    assert table["whole.pt"][3] == "other outputs" and rollback != "safe"
