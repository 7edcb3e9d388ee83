"""Stands in for nvidia-container-runtime-hook, on a driver that meets no image's requirement.

Like the real one, it runs outside the container after the mounts are made, and enters it.
"""

import glob
import json
import os
import sys
from pathlib import Path

folder, state = Path(sys.argv[1]), json.load(sys.stdin)
bundle = Path(state["bundle"])
config = json.loads((bundle / "config.json").read_text())
env = dict(entry.split("=", 1) for entry in config["process"]["env"])
if (folder / "hook-error").exists():
    sys.exit((folder / "hook-error").read_text() or 0)
if env.get("NVIDIA_REQUIRE_CUDA") and env.get("NVIDIA_DISABLE_REQUIRE") != "true":
    sys.exit(f"requirement error: unsatisfied condition: {env['NVIDIA_REQUIRE_CUDA']}")

smi = (folder / "nvidia-smi").read_text()
with (folder / "hook-log").open("a") as log:
    os.chroot(f"/proc/{state['pid']}/root{bundle / config['root']['path']}")
    Path("/usr/bin/nvidia-smi").write_text(smi)
    Path("/usr/bin/nvidia-smi").chmod(0o755)
    compat = glob.glob("/usr/local/cuda/compat/libcuda.so.*")
    print(json.dumps({"devices": env["NVIDIA_VISIBLE_DEVICES"], "compat": compat}), file=log)
