"""What the Docker engine puts on disk, and which base it takes when a tag is gone."""

import contextlib
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import free_port
from support.docker_daemon import BASE
from support.services import derive

from torchmatrix.basics.errors import RowError
from torchmatrix.engines import docker_client
from torchmatrix.engines.base import Pins
from torchmatrix.engines.docker import DockerEngine
from torchmatrix.plan.rows import DEFAULT_INDEX, PlannedRow

CURRENT = pytest.param("gpu_daemon", marks=pytest.mark.xdist_group("current"))
CONTAINERD_STORE = {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}


@pytest.fixture(params=["daemon", CURRENT], ids=["classic", "containerd"])
def server(request, monkeypatch):
    server = request.getfixturevalue(request.param)
    monkeypatch.setenv("DOCKER_HOST", server.host)
    return server


def prepare(root, install, base, pins=None, **keys):
    row = PlannedRow(
        name="row", torch="2.6.0", python="3.11", builds=[DEFAULT_INDEX], base=base, **keys
    )
    with contextlib.closing(DockerEngine(root, install)) as engine:
        return engine.prepare(row, pins or Pins())


def test_auto_mounts_until_the_image_is_baked(server, tmp_path):
    base = derive(server.client, "local/auto:1", "ENV AUTO=1")
    images = server.client.api.images(all=True, quiet=True)
    mounted = prepare(tmp_path, "auto", base)
    assert mounted.mounts and sorted(server.client.api.images(all=True, quiet=True)) == sorted(
        images
    )

    baked = prepare(tmp_path, "bake", base)
    assert not baked.mounts and baked.image != mounted.image and baked.key == mounted.key
    assert prepare(tmp_path, "auto", base) == baked
    assert prepare(tmp_path, "mount", base) == mounted
    assert prepare(tmp_path, "auto", base, packages=["helper"]).mounts


def test_a_bake_is_refused_when_the_images_disk_is_full(server, tmp_path, monkeypatch):
    daemon, usage = DockerEngine(tmp_path, "bake").daemon, shutil.disk_usage
    assert daemon.storage() == server.folder / "data"
    assert any(daemon.storage().glob("**/etc/debian_version"))
    assert daemon.bake_peak > daemon.bake_kept >= 1
    full = SimpleNamespace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda p: full if p == daemon.storage() else usage(p))
    with pytest.raises(RowError, match="low disk"):
        prepare(tmp_path, "bake", BASE, packages=["helper==1.0"])


def test_the_systems_containerd_keeps_images_in_its_own_folder(tmp_path, monkeypatch):
    config = tmp_path / "config.toml"
    monkeypatch.setattr(docker_client, "CONTAINERD_CONFIG", config)
    info = {"DockerRootDir": "/", "Containerd": {"Address": "/run/containerd/containerd.sock"}}
    current = docker_client.Daemon({**info, **CONTAINERD_STORE})
    config.write_text(f'#root = "/"\nroot = "{tmp_path}"\n')
    assert current.storage() == tmp_path
    assert docker_client.Daemon(info).storage() == Path("/")
    assert docker_client.Daemon(info, remote=True).storage() is None
    config.write_text(f'[plugins.other]\nroot = "{tmp_path}"\n')
    assert current.storage() in (Path("/var/lib/containerd"), None)


def test_a_deleted_tag_gives_way_to_the_first_spare_that_exists(server, registry, tmp_path):
    gone, also_gone, spare = (f"{registry.address}/cuda:{tag}" for tag in ("a", "b", "c"))
    server.client.api.tag(BASE, spare)
    server.client.api.push(spare)
    server.client.api.remove_image(spare)
    found = prepare(tmp_path, "auto", gone, spare_bases=[also_gone, spare, BASE])
    assert found.image == server.client.images.get(spare).id
    assert f"{gone} no longer exists, so row runs on {spare}" in found.notes[0]
    assert not prepare(tmp_path, "auto", spare, spare_bases=[BASE]).notes
    with pytest.raises(RowError, match=f"{gone} cannot be pulled"):
        prepare(tmp_path, "auto", gone, spare_bases=[also_gone])


def test_neither_a_network_failure_nor_a_pinned_base_gives_way(server, registry, tmp_path):
    with pytest.raises(RowError, match="cannot be pulled"):
        prepare(tmp_path, "auto", f"127.0.0.1:{free_port()}/cuda:a", spare_bases=[BASE])
    pins = Pins(pulled=f"{registry.address}/cuda@sha256:{'0' * 64}")
    with pytest.raises(RowError, match="cannot be pulled"):
        prepare(tmp_path, "auto", BASE, pins, spare_bases=[BASE])
