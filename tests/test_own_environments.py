"""A team's Dockerfile, image or conda environment as a side."""

import shutil

import pytest
from support import OUTSIDE, need
from support.docker_daemon import BASE
from support.upgrade import culprits, failing

from torchmatrix.config.matrix import Row
from torchmatrix.engines.dockerfiles import Build

UNTIMED = ("--gate", "speed=off")
WORK = "import os, shapes\nprint('area:', shapes.area * float(os.environ.get('SCALE', 1)))"
DOCKERFILE = """
ARG BASE
FROM $BASE AS deployed
COPY . /app
RUN test ! -e /app/secret.txt && python3 -m venv --without-pip /env
RUN for pin in $(cat /app/requirements.txt); do \\
    python3 -m zipfile -e /app/wheels/$(echo $pin | sed s/==/-/)-*.whl /env/lib/python3.11/site-packages; done
CMD ["/env/bin/python", "work.py"]
FROM deployed AS broken
RUN echo no such compiler && false
"""  # noqa: E501
SIDES = ("--from", "HEAD~1:Dockerfile", "--to", "HEAD:Dockerfile")


@pytest.fixture
def shapes(upgrade):
    upgrade.publish("shapes", "area = 0.5 if N < 3 else 0.7", 4)
    upgrade.publish("units")
    return upgrade


@pytest.fixture
def image(shapes, daemon):
    shapes.project.env["DOCKER_HOST"] = daemon.host
    for name in ("shapes", "units"):
        wheels = shapes.project.path / "wheels"
        shutil.copytree(shapes.index.folder / "simple" / name, wheels, dirs_exist_ok=True)
    shapes.write("Dockerfile", DOCKERFILE)
    shapes.write(".dockerignore", "secret.txt\nresults\n")
    shapes.write("secret.txt", "stays out")
    shapes.moves(WORK, shapes=4, units=2)

    def run(command, *words, target="deployed", **keys):
        options = ("--target", target, "--build-arg", f"BASE={BASE}", *UNTIMED)
        return shapes.project.run(command, "work.py", *options, *words, **keys)

    return run


def test_bisect_names_the_package_between_two_images_or_says_that_it_is_none(image, shapes):
    done = image("bisect", *SIDES)
    assert culprits(done) == [("shapes", "2.0", "3.0", "work.py", 2)]

    shapes.write("requirements.txt", "shapes==4.0\nunits==1.0\n")
    shapes.write(
        "Dockerfile", DOCKERFILE.replace("CMD", "RUN dpkg -r python3-venv\nENV SCALE=2\nCMD")
    )
    done = image("bisect", "--from", "HEAD:Dockerfile", "--to", "Dockerfile")
    assert not culprits(done)
    assert "outside the Python packages, in the image: python3-venv (system) 3.11" in done.text


@pytest.mark.parametrize("has_buildkit", [True, False])
def test_a_failed_build_shows_its_step_and_its_log(image, has_buildkit, tmp_path):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    env = {} if has_buildkit else {"PATH": tmp_path}
    done = image("check", *SIDES, target="broken", expect=4, env=env)
    assert "RUN echo no such compiler && false`: no such compiler" in done.text
    log = (done.folder / done.results["HEAD-Dockerfile"]["log"]).read_text()
    assert ("Step 1/" in log) != has_buildkit


def test_a_changed_dockerfile_that_was_not_used_is_no_pass(shapes):
    shapes.write("Dockerfile", "FROM python:3.11\n")
    shapes.write("docs/requirements.txt", "shapes==1.0\n")
    shapes.moves(WORK, shapes=2)
    shapes.write("Dockerfile", "# Only a comment is new.\nFROM python:3.11\n")
    shapes.write("docs/requirements.txt", "shapes==4.0\n")
    shapes.write("dockerfile_maker.py", "from os import path\n")
    shapes.commit()
    assert shapes.run("check").summary["verdict"] == "pass"

    shapes.write("Dockerfile", "FROM python:3.12\n")
    shapes.write("requirements-gpu.txt", "shapes==3.0\nabsent==1.0\n")
    shapes.write("requirements-prod.txt", "other @ https://example.org/other-2.zip\n")
    shapes.commit()
    text = shapes.run("check", expect=3).text
    assert "`--from HEAD~1:Dockerfile --to HEAD:Dockerfile` does" in text
    assert "the change of requirements-prod.txt, which" in text
    assert "the change of requirements-gpu.txt to shapes==3.0, which" in text


def test_the_base_image_follows_the_target_through_stages_and_arguments(tmp_path):
    lines = ["ARG V=3.11", "FROM python:${V}-slim AS a", "FROM --platform=x a as B", "FROM scratch"]
    (tmp_path / "Dockerfile").write_text("\n".join(lines))
    bases = [
        Build.of(Row(dockerfile="Dockerfile", **keys), tmp_path).base
        for keys in ({}, {"target": "b"}, {"target": "a", "build_args": {"V": "3.12"}})
    ]
    assert bases == ["scratch", "python:3.11-slim", "python:3.12-slim"]


def test_a_conda_environment_is_activated_and_a_failed_one_says_why(project):
    need(shutil.which("micromamba"), "micromamba")
    project.env.update({k: v for k, v in OUTSIDE.items() if k.upper().endswith("_PROXY")})
    project.write("work.py", "import os, six\nprint('scale:', float(os.environ['SCALE']))")
    for name, six, scale in (("old", "1.16", 1), ("new", "1.17", 2), ("bad", "99", 1)):
        packages = f"[python=3.11, six={six}]"
        text = f"channels: [conda-forge]\ndependencies: {packages}\nvariables: {{SCALE: {scale}}}"
        project.write(f"{name}.yml", text)
    done = project.run("check", "work.py", "--from=old.yml", "--to=bad.yml,new.yml", expect=1)
    assert "scale went from 1.0 to 2.0" in failing(done)[0]["message"]
    assert "six 1.16.0 -> 1.17.0" in done.text
    assert "six" in done.results["bad.yml"]["reason"]
