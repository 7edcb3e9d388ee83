"""Asks the running environment what it really is."""

from __future__ import annotations

import contextlib
import gc
import glob
import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
from typing import Any, Callable

from ..clock import Clock

_OF_AN_EXTRA = re.compile(r";.*\bextra\b")
COMPILER = re.compile(r"- ((?:clang|GCC|MSVC) [\d.]+)")
CUDA_LIBRARY = re.compile(
    r"/\S*/lib(?:cuda|cudart|cublas\w*|cudnn\w*|cusparse|nvrtc|nvJitLink)[.-]\S+"
)


def _optional(read: Callable[[], Any]) -> Any:
    """Releases differ in what they have, and from 2.9 reading a TF32 flag can raise."""
    try:
        return read()
    except Exception:
        return None


def _packages() -> dict[str, object]:
    found: dict[str, Any] = {}
    local = []
    for package in importlib.metadata.distributions():
        if (about := package.metadata) and about["Name"]:  # each use of it would parse the file
            found.setdefault(name := re.sub(r"[-_.]+", "-", about["Name"]).lower(), about)
            is_of_a_folder = "dir_info" in (package.read_text("direct_url.json") or "")
            if is_of_a_folder and "conda" not in (package.read_text("INSTALLER") or ""):
                local.append(name)
    requires = {
        name: [line for line in about.get_all("Requires-Dist", []) if not _OF_AN_EXTRA.search(line)]
        for name, about in found.items()
    }
    return {
        "packages": {name: found[name]["Version"] for name in sorted(found)},
        "requires": {name: lines for name, lines in requires.items() if lines},
        "local": sorted(local),
    }


def _text(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


def _system() -> dict[str, object]:
    """Reads the databases of dpkg, apk, rpm and conda."""
    found = {}
    for entry in _text("/var/lib/dpkg/status").split("\n\n"):
        fields = dict(re.findall(r"(?m)^(Package|Status|Version): (.*)", entry))
        if fields.get("Status", "").endswith(" installed"):
            found[fields["Package"]] = fields["Version"]
    found.update(re.findall(r"(?m)^P:(.+)\nV:(.+)", _text("/lib/apk/db/installed")))
    if shutil.which("rpm"):
        listing = subprocess.getoutput("rpm -qa --qf '%{NAME}=%{VERSION}-%{RELEASE} '")
        found.update(re.findall(r"(\S+)=(\S+)", listing))
    for file in glob.glob(os.path.join(glob.escape(sys.base_prefix), "conda-meta/*-*-*.json")):
        name, version, _ = os.path.basename(file).rsplit("-", 2)
        found[name] = version
    named = re.search(r'(?m)^PRETTY_NAME="?([^"\n]+)', _text("/etc/os-release"))
    return {"system": named[1] if named else sys.platform, "system_packages": found}


def _cuda_libraries() -> list[str]:
    """Those from a wheel are named from site-packages on; the others by their full path."""
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps:
        paths = set(CUDA_LIBRARY.findall(maps.read()))
        return sorted(re.sub(r".*/(site|dist)-packages/", "", path) for path in paths)
    return []


def _describe_torch(device: str) -> dict[str, Any]:
    import torch

    ones = torch.ones(8, 8, device=device)
    if float((ones @ ones).sum()) != 512:
        sys.exit(f"a matrix product on {device} gave a wrong result")
    facts = {
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
        "abi": _optional(lambda: "cxx11" if torch._C._GLIBCXX_USE_CXX11_ABI else "pre-cxx11"),
        "compiler": _optional(lambda: COMPILER.findall(torch.__config__.show())[0]),
        "threads": torch.get_num_threads(),
        "cudnn": _optional(lambda: torch.backends.cudnn.version()),
        "tf32_matmul": _optional(lambda: torch.backends.cuda.matmul.allow_tf32),
        "tf32_cudnn": _optional(lambda: torch.backends.cudnn.allow_tf32),
    }
    if device != "cpu":
        # cuDNN loads most of its libraries on first use.
        _optional(lambda: torch.nn.functional.conv2d(ones[None, None], ones[None, None, :3, :3]))
        facts["gpu"] = torch.cuda.get_device_name(device)
    return facts


def _driver() -> str | None:
    with contextlib.suppress(OSError), open("/proc/driver/nvidia/version") as file:
        version = re.search(r"\s(\d+\.\d+(\.\d+)?)\s", file.read())
        return version and version[1]
    return None


def run(clock: Clock) -> None:
    gc.disable()  # it would take a fifth of the time of importing torch
    device = clock.job.device
    facts = _describe_torch(device) if importlib.util.find_spec("torch") else {}
    clock.record["probe"] = {
        **facts,
        "python": platform.python_version(),
        "libc": " ".join(platform.libc_ver()).strip(),
        "device": device,
        "toolkit": os.environ.get("CUDA_VERSION"),
        "driver": _driver() if device != "cpu" else None,
        **_packages(),
        **(_system() if clock.job.params.get("system") else {}),
        "libraries": _cuda_libraries(),
    }
