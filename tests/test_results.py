"""What `check` says of a program's results, with nothing declared."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import Project

PLAIN = "import json, os, random, sys, time\nNEW = os.environ.get('PLANT') == 'new'\n"
UNTIMED = {"speed": "off", "memory": "off"}


def check(project, code, plants=("new",), python=sys.executable, repeats=None, expect=None, **keys):
    project.write("train.py", code)
    rows = [{"name": name, "env": {"PLANT": name}} for name in ("old", *plants)]
    keys = {"workloads": ["train.py"], **keys}
    keys["gate"] = {**({} if repeats else {"speed": "off"}), **keys.get("gate", {})}
    repeats = repeats or "auto"
    project.matrix(defaults={"interpreter": python}, environments=rows, repeats=repeats, **keys)
    return project.run("check", expect=expect)


def failures(result):
    return [f["message"] for f in result["findings"] if f["fails"] and f["kind"] != "speed"]


def test_changed_words_and_files_fail_and_are_shown(project):
    code = """
print("prediction:", "dog" if NEW else "cat")
open("table.csv", "w").write(f"time,score\\n{time.time() % 9},{0.5 + NEW}\\n")
json.dump({"best": [1, 2 + NEW], "same": 3}, open("best.json", "w"))
open("blob", "wb").write(bytes([0, NEW]))
NEW or open("only.txt", "w").close()
open("../beside.txt", "w").write(f"best {1 + NEW}")
open("a.parquet", "wb").write(b"PAR1\\0 made by " + bytes([NEW]))
"""
    done = check(project, PLAIN + code, expect=1)
    assert sorted(failures(done.results["new"])) == [
        "its output changes at line 1: its words differ",
        "the file ../beside.txt changes at line 1: best went from 1 to 2",
        "the file a.parquet changes: its bytes differ",
        "the file best.json changes at line 2: best went from 2 to 3",
        "the file blob changes: its bytes differ",
        "the file only.txt changes: it is no longer written",
        "the file table.csv changes at line 2: score went from 0.5 to 1.5",
    ]
    assert "- prediction: cat + prediction: dog" in done.text
    assert 'diff added">+ prediction: dog' in (done.folder / "report.html").read_text()


def test_what_was_not_seen_is_not_passed_unless_the_gate_waives_it(project):
    done = check(project, PLAIN + "total = 1 + NEW", expect=3)
    assert "no printed number, file, tensor or value was seen" in done.text
    assert done.results["new"]["computed"]["outcome"] == "not-observed"
    done = check(project, PLAIN + "total = 1 + NEW", gate={"unseen": "report"}, expect=0)
    assert done.stdout.startswith("PASS. No computed result was observed.")


def test_values_decide_where_a_script_may_only_print_its_settings(project):
    code = PLAIN + "import numpy\nscores = numpy.ones(3) * (1 + NEW)\n"
    done = check(project, code + "print('batch_size: 12')", expect=1)
    assert "it computes other values: the variable scores" in done.text
    done = check(project, code + "print('accuracy: 0.5')", expect=0)
    assert not done.lines("watches")


def test_a_librarys_log_decides_nothing_and_the_programs_own_does(project, tmp_path):
    library = project.write("../site/library.py", "import logging\ndef load(n): logging.error(n)")
    project.env["PYTHONPATH"] = library.parent
    code = PLAIN + "import library, logging\nprint('loss 0.5')\n"
    check(project, code + "library.load(f'read {148 + NEW} weights')", expect=0)
    check(project, code + "logging.error(f'kept {148 + NEW} rows')", expect=1)


def test_readings_of_the_machine_are_no_results(project):
    code = """
from datetime import datetime
began, kept = datetime.now(), b"x" * (1 + 20_000_000 * NEW)
time.sleep(0.01 + 0.2 * NEW)
size = open("/proc/self/statm").read().split()[1]
print("loss 0.5 in", (datetime.now() - began).total_seconds(), "with", size, "on", began)
"""
    done = check(project, PLAIN + code, gate=UNTIMED, expect=0)
    assert "Left out, as readings of the clock or the machine: in, with and on" in done.text


def test_a_timer_passes_and_an_unseeded_shift_does_not(project):
    timer = "t = time.time(); time.sleep(0.02 - 0.01 * NEW); print(f'cost {time.time() - t:.2f}')"
    assert not failures(check(project, PLAIN + timer, repeats=3).results["new"])
    shift = "print('accuracy', random.SystemRandom().gauss(0.8 - 0.3 * NEW, 0.08))"
    assert "accuracy" in failures(check(project, PLAIN + shift, expect=1).results["new"])[0]


@pytest.mark.parametrize(("rtol", "status"), [(0.5, 0), (0.001, 1)])
def test_an_explicit_tolerance_keeps_its_meaning(project, rtol, status):
    check(
        project, PLAIN + "print('loss:', 1.1 if NEW else 1.0)", gate={"rtol": rtol}, expect=status
    )


def test_declared_metrics_replace_the_rest_of_the_output(project):
    workload = {"script": "train.py", "metrics": {"loss": r"loss (\S+)"}}
    check(project, PLAIN + "print('loss 0.5 other', NEW)", workloads=[workload], expect=0)


def test_a_swallowed_error_fails_and_a_librarys_new_log_line_does_not(project):
    code = """
if NEW: print("using another backend", file=sys.stderr)
try: int(os.environ["PLANT"] == "bad" and "x")
except ValueError: __import__("traceback").print_exc()
"""
    done = check(project, PLAIN + code, plants=("new", "bad"))
    assert not failures(done.results["new"])
    assert "a new traceback, of ValueError" in failures(done.results["bad"])[0]


def test_a_secret_in_the_output_or_a_file_is_not_stored(project):
    project.env["API_TOKEN"] = secret = "a-long-secret-value"
    code = "t = os.environ['API_TOKEN']; print(t); open('f.txt', 'w').write(t)"
    done = check(project, PLAIN + code)
    assert not [f for f in done.folder.rglob("*.*") if secret.encode() in f.read_bytes()]


# Without an optimizer, torch starts in half the time.
SALIENCY = """
import os, torch
from torch import nn
from torch.nn import functional as F
PLANT = os.environ["PLANT"]
if PLANT == "rounding":
    linear = F.linear
    F.linear = lambda x, w, b: linear(x.double(), w.double(), b.double()).float()
torch.manual_seed(3)
model = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64, 1e-6 if PLANT == "default" else 1e-5))
for row in torch.randn(3 if PLANT == "less" else 12, 4, 64):
    F.softsign(model(row)).square().sum().backward()
torch.save({"gradient": model[0].weight.grad, "options": os.stat_result(range(10))}, "out.pt")
print(f"largest gradient {model[0].weight.grad.max():.7f}")
"""
PATCH = """
import torch.nn.functional as F
F.softsign = lambda x: x / (x.abs() + 1.001)
"""


@pytest.fixture(scope="module")
def judged(tmp_path_factory, real_torch):
    project = Project(tmp_path_factory.mktemp("judged"), {})
    patches = project.write("patches/sitecustomize.py", PATCH).parent
    rows = [
        {"name": name, "env": {"PLANT": name}} for name in ("old", "rounding", "default", "less")
    ]
    rows.append({"name": "operator", "env": {"PLANT": "", "PYTHONPATH": patches}})
    project.write("train.py", SALIENCY)
    project.matrix(
        defaults={"interpreter": real_torch}, environments=rows, workloads="train.py", repeats=1
    )
    return project.finish(project.start("check"), expect=1, timeout=900), patches


together = pytest.mark.xdist_group("judged")


@together
def test_rounding_passes_with_its_size_and_is_plotted(judged):
    done, _ = judged
    result = done.results["rounding"]
    assert (failures(result), result["computed"]["outcome"]) == ([], "rounding")
    assert all(0 < size < band for _, size, band in result["computed"]["distances"])
    assert "Results against rounding" in (done.folder / "report.html").read_text()
    assert done.stdout.index("  compared") < done.stdout.index("  not tested")


@together
def test_a_default_and_less_work_are_named(judged):
    results = judged[0].results
    assert "LayerNorm's eps is 1e-06, and was 1e-05 (train.py:11)" in failures(results["default"])
    assert "it does other work: 3 backward passes against 12" in " ".join(failures(results["less"]))
    assert results["less"]["speed"] == "unclear"


@together
def test_an_operator_is_named_with_its_line_and_a_reproducer(judged, real_torch):
    done, patches = judged
    finding = done.results["operator"]["findings"][0]
    assert finding["message"].startswith("F.softsign at train.py:11 gives another output")
    assert "in float64" in finding["details"][0]
    script = done.folder / finding["reproducer"]
    statuses = [
        subprocess.run([real_torch, script], env=env, capture_output=True).returncode
        for env in ({}, {"PYTHONPATH": patches})
    ]
    assert statuses == [0, 1]


EVERYTHING = """
import hashlib, torch
from torch import nn
layer = nn.TransformerEncoderLayer(8, 2, 16, 0.1, batch_first=True)
head = nn.Linear(8, 1)
compiled = torch.compile(head, backend="aot_eager")
optimizers = [torch.optim.Adam(layer.parameters()), torch.optim.SGD(head.parameters(), 0.1)]
loader = torch.utils.data.DataLoader(torch.randn(16, 3, 8), 2, shuffle=True, num_workers=1)
for number, batch in enumerate(loader):
    with torch.autocast("cpu", torch.bfloat16):
        loss = compiled(layer(batch)).square().mean()
    loss.backward()
    for optimizer in optimizers * (number % 2):
        optimizer.step()
        optimizer.zero_grad()
with torch.inference_mode():
    values = layer.eval()(batch).flatten().tolist() + torch.rand(2).tolist()
print("bits", hashlib.sha256(repr(values).encode()).hexdigest())
print("graphs", torch._dynamo.utils.counters["stats"]["unique_graphs"])
"""


def test_watching_changes_no_bit_and_sees_every_step(project, real_torch):
    done = check(project, EVERYTHING, python=real_torch, repeats=1)
    _, watched = done.lines("pilots")
    unwatched = (done.folder / "logs/train-old-round1.log").read_text()
    assert watched["printed"]["stdout"] in unwatched and "graphs 1" in unwatched
    assert watched["computation"]["work"] == {"steps": 8, "backward passes": 8, "module calls": 17}
    assert done.results["new"]["computed"]["outcome"] == "identical"
    assert "the module calls inside compiled code" in done.summary["not_tested"]


def test_passes_that_are_only_repeated_change_no_result(project, real_torch):
    code = """
import torch
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(5):
    for _ in range(2 if NEW else 1):
        optimizer.zero_grad()
        model(torch.ones(8)).square().mean().backward()
    optimizer.step()
"""
    done = check(project, PLAIN + code, python=real_torch, repeats=1)
    result = done.results["new"]
    assert (failures(result), result["computed"]["outcome"]) == ([], "identical")
    assert result["computed"]["compared"] == ["the gradients and parameters of 5 steps"]
    assert "its steps take 10 backward passes, not 5" in done.text
    assert "different amounts of work" not in done.text


def test_a_refactoring_is_compared_under_its_new_names(project, real_torch):
    code = """
import torch
model = type("Model" if NEW else "Net", (torch.nn.Linear,), {})(8, 8)
loss = torch.nn.functional.mse_loss if NEW else torch.nn.MSELoss()
with torch.no_grad():
    loss(model(torch.ones(8)), torch.ones(8))
"""
    done = check(project, PLAIN + code, python=real_torch, expect=0)
    assert done.results["new"]["computed"]["outcome"] == "identical"
    assert "the calls of MSELoss at train.py:8, which only the baseline makes" in done.text


def test_a_numpy_generator_without_a_seed_follows_the_rounds_seed_and_each_fork_its_own(project):
    code = """
import numpy
if os.fork() == 0:
    print("child:", numpy.random.default_rng().random())
    os._exit(0)
os.wait()
print("parent:", numpy.random.default_rng().random())
"""
    done = check(project, PLAIN + code, expect=0)
    result = done.results["new"]
    assert result["computed"]["outcome"] == "identical"
    assert result["metrics"]["child"] != result["metrics"]["parent"]


def test_a_key_that_a_library_adds_to_a_checkpoint_costs_no_further_runs(project):
    code = (
        "__import__('pickle').dump({'a': 1, **({'b': True} if NEW else {})}, open('c.pkl', 'wb'))"
    )
    done = check(project, PLAIN + code, expect=0)
    assert {run["purpose"] for run in done.lines("watches")} == {"models of old", "models of new"}


def test_draws_that_follow_from_a_change_or_from_rounding_are_no_other_stream(project, real_torch):
    code = """
import torch
model, x = torch.nn.Linear(64, 64), torch.rand(64)
scale = {"old": 1, "rounding": 1 + 2e-7, "changed": 1.1}[os.environ["PLANT"]]
model.weight.data *= scale
for episode in range(20):
    for step in range(1 + int(model(x).abs().sum().item() * 1e6) % 7):
        x = torch.rand(64)
print("last", x[0].item())
"""
    plants = ("rounding", "changed")
    results = check(project, PLAIN + code, plants, real_torch, gate=UNTIMED, expect=1).results
    assert [results[plant]["computed"]["outcome"] for plant in plants] == list(plants)
    assert not [f for r in results.values() for f in r["findings"] if f["kind"] == "random-stream"]


def test_draws_that_part_after_a_changed_result_are_no_other_stream(project, real_torch):
    code = """
import torch
model = torch.nn.Linear(8, 8)
model.weight.data *= 1.1 if NEW else 1
model(torch.ones(8))
NEW and torch.rand(1)
print("score", model(torch.rand(8)).sum().item())
"""
    done = check(project, PLAIN + code, python=real_torch, gate=UNTIMED, expect=1)
    assert {finding["kind"] for finding in done.results["new"]["findings"]} == {"numbers"}


def test_other_draws_may_change_how_many_episodes_are_printed_and_saved(project, real_torch):
    code = """
import torch
model = torch.nn.Linear(1, 1)
NEW and torch.rand(1)
for episode in range(4 - NEW):
    for step in range(torch.randint(100, 150, [1])):
        model(torch.rand(1))
    print("episode", episode, "score", step)
    open(f"{episode}.txt", "w").close()
NEW or print("done")
"""
    done = check(project, PLAIN + code, python=real_torch, repeats=1, gate=UNTIMED, expect=1)
    (finding,) = [f for f in done.results["new"]["findings"] if f["kind"] == "numbers"]
    assert finding["details"] == ["- done"]


def test_a_declared_metric_may_move_as_far_as_rounding_moves_it(project, real_torch):
    code = """
import torch
model, x = torch.nn.Linear(64, 64), torch.rand(64)
scale = {"old": 1, "rounding": 1 + 2e-7, "changed": 1.1}[os.environ["PLANT"]]
model.weight.data *= scale
print("gap", (model(x).double().sum() - x.double() @ model.weight.double().sum(0) / scale).item()
    - model.bias.double().sum().item())
"""
    workload = {"script": "train.py", "metrics": {"gap": r"gap (\S+)"}}
    plants = ("rounding", "changed")
    done = check(project, PLAIN + code, plants, real_torch, workloads=[workload], gate=UNTIMED)
    assert [done.results[plant]["gate"] for plant in plants] == ["pass", "fail"]
    assert done.results["rounding"]["computed"]["outcome"] == "rounding"


def test_a_picture_is_compared_by_its_pixels(project):
    code = """
from PIL import Image
shade = 90 if os.environ["PLANT"] == "darker" else 100
Image.new("L", (9, 9), shade).save("out.png", compress_level=0 if NEW else 9)
"""
    results = check(project, PLAIN + code, ("new", "darker"), gate=UNTIMED).results
    assert not failures(results["new"])
    assert failures(results["darker"])[0].startswith("the file out.png changes")


def test_a_row_that_cannot_resume_from_the_baselines_checkpoint_fails(project):
    code = """
import pickle
if os.path.exists("last.pkl"):
    pickle.load(open("last.pkl", "rb"))["next" if NEW else "epoch"]
pickle.dump({"epoch": 1, **({"next": True} if NEW else {})}, open("last.pkl", "wb"))
"""
    result = check(project, PLAIN + code, gate=UNTIMED, expect=1).results["new"]
    (message,) = failures(result)
    assert message.endswith("last.pkl in place, the program fails: train.py:6: KeyError: 'next'")


def test_a_checkpoint_too_large_to_hand_over_is_listed_as_not_tested(project):
    done = check(project, PLAIN + "open('last.pt', 'wb').truncate(501_000_000)", gate=UNTIMED)
    assert "loading the baseline's last.pt: its files are too large" in done.text
    assert "also runs when it finds" not in done.text


def test_the_garbage_collector_runs_again_after_an_import_of_torch_fails(project):
    project.write("torch.py", "raise ImportError")
    code = "try: import torch\nexcept ImportError: print('collects', __import__('gc').isenabled())"
    watches = check(project, PLAIN + code, gate=UNTIMED).lines("pilots")
    assert {run["printed"]["stdout"] for run in watches} == {"collects True\n"}


ELSEWHERE = """
import concurrent.futures, multiprocessing, os, torch
SCALE = 1.5 if os.environ["PLANT"] == "new" else 1

def model_of(name):
    def forward(self, x):
        return self.layer(x) * SCALE
    model = type(name, (torch.nn.Module,), {"forward": forward})()
    model.layer = torch.nn.Linear(8, 4)
    return model

def in_a_fork(number):
    forked(batches[number])

batches, forked = torch.randn(6, 3, 8), model_of("Forked")
model_of("Direct").forward(batches[0])
with concurrent.futures.ThreadPoolExecutor(3) as threads:
    list(threads.map(model_of("Threaded"), batches))
with multiprocessing.get_context("fork").Pool(2) as processes:
    processes.map(in_a_fork, range(6))
"""


def test_a_model_is_seen_in_any_thread_or_process_and_in_a_direct_call(project, real_torch):
    done = check(project, ELSEWHERE, ["same"], real_torch, gate=UNTIMED, expect=0)
    same, old = (run["computation"] for run in done.lines("pilots"))
    assert old["events"] == same["events"]
    counts = {p["owner"]: p["count"] for p in old["streams"].values() if p["what"] == "outputs"}
    assert counts == {"Linear": 1, "Direct.forward": 1, "Threaded": 6, "Forked": 6}


# As on a GPU: sums come in any order, unless deterministic algorithms are on.
ATOMIC = """
import torch
model, chance = torch.nn.Linear(8, 8), random.SystemRandom()
def summed(gradient):
    noise = 0 if torch.are_deterministic_algorithms_enabled() else chance.gauss(0, 0.01)
    return gradient * (1 + noise)
model.weight.register_hook(summed)
model(torch.ones(8)).square().sum().backward()
"""


def test_a_baseline_that_does_not_repeat_gets_deterministic_algorithms(project, real_torch):
    done = check(project, PLAIN + ATOMIC, python=real_torch, gate=UNTIMED, expect=0)
    assert done.results["new"]["computed"]["outcome"] == "identical"
    assert "compared with deterministic algorithms" in done.text


def test_a_change_that_no_assertion_catches_is_found_in_its_test(project):
    code = """
import os, time, numpy

def embed(ids):
    return numpy.random.random((len(ids), 4)) * (1.5 if os.environ["PLANT"] == "new" else 1)

def test_shape():
    assert embed([1, 2]).shape == (2, 4)

def test_nothing():
    numpy.empty(5000).fill(2.0 + (os.environ["PLANT"] == "same"))
    leftover = numpy.empty(5000)
    laps = [time.time(), time.time()]
    assert embed([]).size == 0 and laps
"""
    workloads = [{"tests": "python -m pytest -q train.py"}]
    results = check(project, code, ("new", "same"), workloads=workloads, expect=1).results
    (message,) = failures(results["new"])
    assert message.startswith("train.py::test_shape passes, but computes other values")
    assert results["same"]["gate"] == "pass"
    assert "the values of 2 tests" in results["same"]["computed"]["compared"]


def test_a_large_array_is_read_in_pieces(tmp_path):
    code = """
import numpy, resource, sys
from bench import files
numpy.lib.format.open_memmap(sys.argv[1], "w+", "float32", (100_000_000,))
def anonymous():
    return int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (anonymous() + 100_000_000,) * 2)
print(files.describe("a.npy", sys.argv[1])["tensors"][""].layout)
"""
    command = [sys.executable, "-c", code, tmp_path / "a.npy"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout == "float32[100000000]\n", done.stderr


@pytest.mark.parametrize(("branching", "status"), [(2, 0), (99, 1)])
def test_a_branch_that_noise_takes_twice_in_the_candidate_is_no_change(project, branching, status):
    (counts := project.path.parent / "counts").mkdir()
    project.env["TORCHMATRIX_WRITABLE"] = counts
    code = f"""
run = NEW and len(os.listdir("{counts}"))
NEW and open("{counts}/" + os.urandom(4).hex(), "w").close()
print("loss:", 0.5 + 1e-4 * random.SystemRandom().random() + 0.01 * (NEW and run < {branching}))
"""
    assert check(project, PLAIN + code, expect=status)


def test_a_numbers_spelling_is_content_in_a_field_of_a_file(project):
    code = """
value = "np.float32(1.5)" if NEW else "1.5"
print("vertex", value)
open("notes.txt", "w").write(f"best: [{value},\\n {value}]")
open("mesh.stl", "w").write(f"vertex {value}")
"""
    (message,) = failures(check(project, PLAIN + code, expect=1).results["new"])
    assert message.startswith("the file mesh.stl changes")


def test_a_pass_tells_of_a_new_spelling_in_what_is_printed(project):
    done = check(project, PLAIN + 'print("vertex", "np.float32(1.5)" if NEW else 1.5)')
    assert "It now prints np.float32(1.5) for 1.5." in done.text
