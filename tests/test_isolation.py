"""No run changes a file of the user's, and what it writes outside its project is compared."""

import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import docker_daemon, need, restricted, wait_until
from support.cli import Project

from bench.isolation.base import Isolation
from bench.protocol import Protection
from torchmatrix.engines import model_caches

HEAD = """
import os, shutil, subprocess, sys
NEW, STORE = os.environ["PLANT"] == "new", sys.argv[1]
print("rows: 1")
"""
HARMS = """
open(f"{STORE}/written", "w").write(f"score {0.4 * (1 + NEW)}")
open(f"{STORE}/appended", "a").write(f" {1 + NEW}")
assert open(f"{STORE}/appended").read().startswith("mine ")
open(os.path.expanduser("~/.cache/scores/best"), "w").write(f"best {NEW:d}")
os.symlink(f"{STORE}/linked", "link")
open("link", "w").write(f"best {NEW:d}")
open("whole", "w").write(f"best {NEW:d}")
os.replace("whole", f"{STORE}/replaced")
subprocess.run(f"echo {NEW:d} > {STORE}/of-a-shell", shell=True, check=True)
if NEW:
    subprocess.run(["rm", f"{STORE}/removed"], check=True)
    os.rename(f"{STORE}/folder", f"{STORE}/moved")
"""
NAMES = ["written", "appended", "linked", "replaced", "of-a-shell", "removed", "folder/inner"]
REDIRECTING, REFUSING = ["", "user"], ["unshare", "user,unshare", "unshare,landlock"]


class Machine:
    """A user's home, cache and folder of results, beside a project."""

    def __init__(self, top):
        self.top, self.store, self.home = top, top / "store", top / "home"
        own = {"HOME": self.home, "TORCHMATRIX_CACHE": top / "cache", "TORCHMATRIX_LOCKS": top}
        unset = dict.fromkeys(["XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME"])
        self.project = Project(top / "project", {**own, **unset})
        self.files = [*(self.store / name for name in NAMES), self.home / ".cache/scores/best"]
        for file in self.files:
            self.project.write(file, "mine")

    def start(self, code, system="", python=sys.executable, **workload):
        self.project.write("train.py", HEAD + textwrap.dedent(code))
        self.project.matrix(
            defaults={"interpreter": python},
            environments=[{"name": name, "env": {"PLANT": name}} for name in ("old", "new")],
            workloads=[{"script": "train.py", "args": [self.store], **workload}],
            gate={"speed": "off", "memory": "off"},
        )
        if "user" in system and os.getuid() == 0:
            for path in (self.top, *self.top.rglob("*")):
                os.lchown(path, restricted.NOBODY, restricted.NOBODY)
        env = {**os.environ, **self.project.env, "PYTHONPATH": Path(__file__).parents[1]}
        return subprocess.Popen(
            [sys.executable, restricted.__file__, system, "check"],
            cwd=self.project.path,
            env={name: str(value) for name, value in env.items() if value is not None},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def check(self, code, system="", expect=1, **keys):
        done = self.project.finish(self.start(code, system, **keys), expect)
        self.assert_untouched()
        assert not [*(self.top / "cache/tm-scratch").iterdir()]
        return done

    def assert_untouched(self):
        assert [file.read_text() for file in self.files] == ["mine"] * len(self.files)
        assert {path.name for path in self.store.iterdir()} == {n.split("/")[0] for n in NAMES}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def changed(done):
    return " ".join(f["message"] for f in done.results["new"]["findings"] if f["fails"])


@pytest.mark.parametrize("system", REDIRECTING)
def test_every_kind_of_write_is_redirected_and_compared(machine, system):
    done = machine.check(HARMS, system)
    for name in ("written", "appended", "linked", "replaced", "of-a-shell", "removed", "moved"):
        assert f"{machine.store}/{name}" in changed(done)
    assert "~/.cache/scores/best" in changed(done) and "it is now deleted" in changed(done)
    assert "This system allows" not in done.text


@pytest.mark.parametrize("system", REFUSING)
def test_where_writes_cannot_be_redirected_they_are_refused_and_named(machine, system):
    done = machine.check(HARMS, system, expect=4)
    assert f"it writes to {machine.store}/written" in done.text and "relative path" in done.text
    assert done.stderr.index("This system allows") < done.stderr.index("train:")
    assert ("a C library or another program can" in done.stdout) == ("landlock" in system)


@pytest.mark.parametrize(
    ("system", "code"),
    [
        ("unshare", "subprocess.run(['rm', f'{STORE}/removed'])"),
        ("unshare", "shutil.rmtree(f'{STORE}/folder', ignore_errors=True)"),
        (
            "unshare,landlock",
            "subprocess.run([sys.executable, '-c', f'import os; os.remove(\"{STORE}/removed\")'])",
        ),
    ],
)
def test_a_refusal_that_the_program_ignores_is_no_pass(machine, system, code):
    assert f"what it writes to {machine.store}/" in machine.check(code, system, expect=3).text


@pytest.mark.parametrize(("system", "status"), [("", 1), ("unshare", 4), ("unshare,landlock", 4)])
def test_torch_save_leaves_a_checkpoint_as_it_was(machine, real_torch, system, status):
    code = "import torch; torch.save({'w': torch.ones(3) * (1 + NEW)}, f'{STORE}/written')"
    done = machine.check(code, system, expect=status, python=real_torch)
    assert f"{machine.store}/written" in done.text


@pytest.mark.parametrize("system", ["user", "unshare"])
def test_a_check_that_is_killed_has_changed_nothing(machine, system):
    code = """
    import contextlib, time
    with contextlib.suppress(OSError):
        open(f"{STORE}/written", "w").write("lost")
    open(os.environ["TRITON_CACHE_DIR"], "w").close()
    time.sleep(60)
    """
    with machine.start(code, system) as process:
        wait_until(lambda: [*machine.top.glob("cache/tm-homes/*/triton*")], "the write")
        process.kill()
    wait_until(lambda: not [*machine.top.glob("cache/tm-scratch/torchmatrix-*")], "the clean-up")
    machine.assert_untouched()


@pytest.mark.parametrize("system", ["", "user", "unshare"])
def test_caches_stay_warm_and_are_no_results(machine, system):
    hub = machine.home / ".cache/huggingface/hub"
    machine.files.append(machine.project.write(hub / "weights", "mine"))
    code = """
    import multiprocessing, tempfile
    hub = os.environ.get("HF_HUB_CACHE") or os.path.expanduser("~/.cache/huggingface/hub")
    assert open(f"{hub}/weights").read() == "mine"
    open(f"{hub}/weights", "w").write("changed") if "cache/tm-homes" not in hub else None
    if not os.path.exists(f"{hub}/downloaded"):
        open(f"{hub}/downloaded", "w").close()
        open(os.environ["TRITON_CACHE_DIR"], "a").write("one download")
    tempfile.NamedTemporaryFile(delete=False).write(os.urandom(8))
    multiprocessing.Lock()
    try:
        os.makedirs(folder := os.path.expanduser("~/.config/pydantic"), exist_ok=True)
        open(f"{folder}/settings-{NEW}", "w").close()
    except OSError:
        pass
    """
    done = machine.check(code, system, expect=(0, 3))
    assert not changed(done) and "what it writes" not in done.text
    (log,) = machine.top.glob("cache/tm-homes/*/triton*")
    assert (first := log.read_text()).count("one download") in (1, 2)  # the sides start together
    machine.check(f"{code}pass", system, expect=(0, 3))
    assert log.read_text() == first


def test_a_cache_in_a_general_folder_hides_no_result_and_torchs_headers_are_none(machine):
    machine.project.env.update(TRANSFORMERS_CACHE=machine.store, TMPDIR=machine.home, LOGNAME="me")
    code = """
    open(f"{STORE}/folder/last.txt", "w").write(f"best {NEW:d}")
    os.makedirs(headers := os.path.expanduser("~/torchinductor_me"), exist_ok=True)
    open(f"{headers}/{NEW}.h", "w").close()
    """
    assert "last.txt changes" in (said := changed(machine.check(code))) and ".h" not in said
    assert not (machine.store / "folder/last.txt").exists()
    assert (machine.home / "torchinductor_me/True.h").exists()


def test_in_the_systems_cache_only_a_librarys_folder_is_left_out(tmp_path):
    own, fonts = "/var/cache/scores/best.txt", "/var/cache/fontconfig/a.cache-8"
    isolation = Isolation(Protection("audit", [], []), str(tmp_path), [])
    assert isolation.results_among([own, fonts], set()) == [own]


def test_any_python_renames_and_links_across_folders_as_in_a_plain_run(machine):
    machine.project.env["TORCHMATRIX_WRITABLE"] = f"{machine.store}:{machine.top}/new"
    code = """
    try:
        os.replace("absent", f"{STORE}/replaced")
    except FileNotFoundError:
        os.link(f"{STORE}/linked", "linked")
    move = f"import os; os.replace('linked', '{STORE}/../new/kept')"
    subprocess.run([sys.executable, "-c", move], check=True)
    """
    machine.check(code, expect=(0, 3))
    assert (machine.top / "new/kept").read_text() == "mine"


def test_where_caches_move_their_libraries_keep_their_settings(machine):
    machine.project.write(machine.home / ".keras/keras.json", "torch")
    machine.project.write(machine.home / ".cache/huggingface/accelerate/own.yaml", "bf16")
    code = """
    assert open(os.environ["KERAS_HOME"] + "/keras.json").read() == "torch"
    assert open(os.environ["HF_HOME"] + "/accelerate/own.yaml").read() == "bf16"
    """
    machine.check(code, "unshare", expect=(0, 3))


def test_a_mount_is_protected_and_its_files_have_the_projects_names(machine):
    (machine.project.path / "data").symlink_to(machine.store)
    done = machine.check("open('data/written', 'w').write(f'best {NEW:d}')", mounts=["data"])
    assert "the file data/written changes" in changed(done)


def test_the_candidate_is_given_the_checkpoints_that_the_baseline_wrote_outside(machine):
    code = """
    assert not (NEW and os.path.exists(f"{STORE}/last.pt")), "an old checkpoint"
    open(f"{STORE}/last.pt", "w").write("weights")
    """
    assert "an old checkpoint" in changed(machine.check(code))


@pytest.mark.parametrize("system", REDIRECTING)
def test_a_server_on_a_socket_is_still_reached(machine, system, monkeypatch):
    need(len(address := str(machine.top / "s")) < 100, "a short temporary folder")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen(20)
        code = f"import socket; socket.socket(socket.AF_UNIX).connect({address!r})"
        assert machine.check(code, system, expect=(0, 3)).results["new"]["status"] == "ok"


def test_a_shared_folder_of_another_owner_takes_writes(machine):
    need(os.getuid() == 0, "root, to own a folder in place of another user")
    code = "open(f'{STORE}/folder/inner', 'a').write(f' {NEW:d}')"
    code = code.replace("{STORE}", str(machine.store))
    process = machine.start(code, "user")
    for path, mode in ((machine.store / "folder", 0o777), (machine.store / "folder/inner", 0o666)):
        os.chown(path, 0, 0)
        path.chmod(mode)
    assert "folder/inner changes" in changed(machine.project.finish(process, 1))
    machine.assert_untouched()


def test_a_container_has_its_writes_compared_and_a_new_home_each_time(project, daemon):
    code = """
    assert not os.path.exists(last := os.path.expanduser("~/last.txt"))
    for name in (last, "/tmp/score.txt"):
        open(name, "w").write(f"best {NEW:d}")
    """
    project.write("train.py", HEAD + textwrap.dedent(code))
    rows = [{"name": name, "env": {"PLANT": name}} for name in ("old", "new")]
    project.matrix(
        defaults={"torch": "2.6.0", "base": docker_daemon.BASE},
        environments=rows,
        workloads=[{"script": "train.py", "args": ["-"]}],
        engine="docker",
        gate={"speed": "off"},
    )
    done = project.run("check", env={"DOCKER_HOST": daemon.host}, expect=1)
    assert "~/last.txt changes" in changed(done) and "/tmp/score.txt changes" in changed(done)


def test_containers_find_caches_as_the_hubs_client_does(tmp_path, monkeypatch):
    for name in ("hub/weights", "sets/train.arrow"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("x" * 200)
    given = {"HUGGINGFACE_HUB_CACHE": "$TOP/hub", "HF_DATASETS_CACHE": "~/sets", "TOP": tmp_path}
    for name, value in {**given, "HOME": tmp_path, "TRANSFORMERS_OFFLINE": 1}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    links, *originals = model_caches.mounts("one")
    assert [mount.source for mount in originals] == [tmp_path / "hub", tmp_path / "sets"]
    variables = model_caches.variables("one")
    assert variables["TRANSFORMERS_OFFLINE"] == "1"
    assert (links.source / "datasets/one/train.arrow").is_symlink()
    assert variables["HF_DATASETS_CACHE"] != model_caches.variables("two")["HF_DATASETS_CACHE"]
