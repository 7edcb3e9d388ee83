"""Says what to do about the error texts of Docker, the NVIDIA driver, torch and uv."""

import re

_NO_ROUTE = re.compile(
    r"(?i)no such host|dial tcp|network is unreachable|i/o timeout|Client\.Timeout|proxyconnect"
    r"|server misbehaving|name resolution|handshake timeout|context deadline exceeded"
)
_NO_TAG = r"manifest unknown|(manifest for|failed to resolve reference) .*not found"


def regenerate_cdi(spec: str = "/etc/cdi/nvidia.yaml") -> str:
    return f"Write the spec anew with `sudo nvidia-ctk cdi generate --output={spec}`."


# The first pattern that is found counts, whatever the case.
_ADVICE = {
    "could not select device driver|discover GPU vendor from CDI|AMD CDI spec not found": (
        "Install the NVIDIA Container Toolkit and restart the engine, or use `--engine venv`, "
        "which needs only the driver."
    ),
    "CDI device injection failed|unresolvable CDI devices": regenerate_cdi(),
    "unsatisfied condition: cuda>=": (
        "The image asks for a newer driver. If yours has the wheel's major CUDA version, set "
        "NVIDIA_DISABLE_REQUIRE to `true` under the row's `env:`. Otherwise update the driver."
    ),
    "load library failed: libnvidia-ml.so": (
        "Install the NVIDIA driver, check it with `nvidia-smi`, or pass `--device cpu`."
    ),
    "driver/library version mismatch": "The driver was upgraded while running. Reboot.",
    "WSL environment detected but no adapters": (
        "Update the NVIDIA driver in Windows, then run `wsl --update` and `wsl --shutdown`."
    ),
    "Failed to initialize NVML: Unknown Error": (
        "The container lost its GPU, as happens when systemd reloads. Run again; CDI avoids it."
    ),
    "NVIDIA driver on your system is too old": (
        "Update the driver, or choose an older CUDA build with `wheel:`."
    ),
    "Found no NVIDIA driver on your system": (
        "No GPU reached the workload. Check `nvidia-smi` and the NVIDIA Container Toolkit."
    ),
    "Error 804: forward compatibility": (
        "The image's compatibility driver does not work on GeForce cards. Set "
        "NVIDIA_DISABLE_REQUIRE to `true` under the row's `env:`, which hides it, or update the "
        "host's driver."
    ),
    "CUDA unknown error": (
        "The `nvidia_uvm` module may not be loaded. Run `nvidia-modprobe -u -c=0` on the host."
    ),
    "Torch not compiled with CUDA enabled": (
        "This is a CPU build of torch, as PyPI's are on Arm before 2.11. Install a CUDA build, or "
        "pass `--device cpu`."
    ),
    "invalid device ordinal": (
        "The program wants more GPUs than the row has. Check `device` and CUDA_VISIBLE_DEVICES."
    ),
    "no kernel image is available|is not compatible with the current PyTorch installation": (
        "This wheel has no code for this GPU. `torchmatrix plan` shows which builds do."
    ),
    "(insufficient|out of) shared memory": (
        "Shared memory ran out. Use fewer DataLoader workers or smaller batches."
    ),
    "toomanyrequests": "The registry's rate limit is reached. Run `docker login`, or wait.",
    "429 Too Many Requests|HTTP 429": "The server's rate limit is reached. Log in, or wait.",
    "no matching manifest for": "The image is not built for this CPU. Name another.",
    _NO_TAG: (
        "That tag does not exist; NVIDIA deletes old ones. Check it, or name another as `base:`."
    ),
    "pull access denied for": "Check the image's name, or run `docker login` if it is private.",
    "permission denied while trying to connect to the docker|server API version.*PermissionError": (
        "Add yourself to the `docker` group and log in again, or use `--engine venv`."
    ),
    "Error while fetching server API version": (
        "Start Docker, check DOCKER_HOST and `docker context ls`, or use `--engine venv`."
    ),
    r"getpwuid\(\): uid not found": "The image does not know your uid. Set USER under `env:`.",
    "No space left on device": "Free some disk; `torchmatrix clean` shows what it can free.",
    r"FileNotFoundError: \[Errno 2\]": (
        "A sample works in a copy of the project. If the notes say that this file was left out, "
        "share it through `mounts` or --mount."
    ),
    "Read-only file system": (
        "Mounts, and ignored data past 1 GB, cannot be written. Have the program write elsewhere."
    ),
    "failed to open /dev/fuse": (
        "Apptainer cannot mount images here. Set APPTAINER_UNSQUASH=1, or ask for /dev/fuse."
    ),
    "CUDA out of memory": "Use a smaller batch, or free the GPU.",
    "invalid peer certificate": "Set SSL_CERT_FILE to your organisation's CA bundle.",
    "Hash mismatch": "The download is corrupt, or the index changed the file. Run again.",
    "No solution found": "Check the row's `torch`, `python`, `packages` and `index`.",
}


def advice_for(text: str) -> str:
    return next((_ADVICE[pattern] for pattern in _ADVICE if re.search(pattern, text, re.I)), "")


def with_advice(message: str, output: str = "") -> str:
    advice = advice_for(f"{message}\n{output}")
    return f"{message.rstrip('. ')}. {advice}" if advice and advice not in message else message


def is_out_of_reach(message: str) -> bool:
    """Tells whether an error means that a registry gave no answer, as opposed to a refusal."""
    return bool(_NO_ROUTE.search(message))


def is_missing_tag(message: str) -> bool:
    return bool(re.search(_NO_TAG, message, re.I)) and not is_out_of_reach(message)
