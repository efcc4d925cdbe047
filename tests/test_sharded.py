"""JAX fixes its number of devices as it starts, so `on_a_mesh.py` gets a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def test_jax_arrays_on_eight_devices(tmp_path):
    pytest.importorskip("jax")
    flags = f"--xla_force_host_platform_device_count=8 --xla_dump_to={tmp_path}"
    settings = {
        "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} {flags} --xla_dump_hlo_as_text",
        "JAX_PLATFORMS": "cpu",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "PJRT_NPROC": "32",  # with only a thread for each device, batched LAPACK can deadlock
        "PROGRAMS": str(tmp_path),
    }
    command = [sys.executable, "-m", "pytest", "tests/on_a_mesh.py", "-q", "-p", "no:cacheprovider"]
    root = Path(__file__).parents[1]
    subprocess.run(command, cwd=root, env=os.environ | settings, check=True, timeout=600)
    shutil.rmtree(tmp_path)  # some 100 MB
