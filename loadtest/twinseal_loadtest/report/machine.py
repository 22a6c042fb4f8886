"""A description of the benchmark machine, without identifying details."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import psutil
from cryptography.hazmat.backends.openssl import backend


def describe_machine(*packages: str) -> dict[str, str]:
    """Describe the hardware and software, including the versions of `packages`."""
    cores = os.process_cpu_count()
    memory = psutil.virtual_memory().total
    versions = [f"{name} {version(name)}" for name in ("twinseal", "cryptography", *packages)]
    python = f"Python {platform.python_version()}"
    return {
        "CPU": f"{_get_cpu_model()} ({platform.machine()})",
        "Cores": str(cores),
        "Memory": f"{memory / 1e9:.1f} GB",
        "OS": _get_os_name(),
        "Versions": ", ".join([python, *versions, backend.openssl_version_text()]),
    }


def _get_cpu_model() -> str:
    with suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return match[1]
    return platform.processor() or "unknown"


def _get_os_name() -> str:
    kernel = f"{platform.system()} {platform.release().partition('-')[0]}"
    with suppress(OSError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {kernel}"
    return kernel
