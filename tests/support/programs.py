"""Real third-party programs for the heavy tests, installed once under .tools/ from pinned versions."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("SUTLER_TEST_TOOLS") or ROOT / ".tools")
OWNER_ENV = dict(os.environ)  # as it was before any test moved HOME: installers need its mirrors and certificates


def shared(*parts):
    """A path in the sample data beside the checkout; skips the test when it is not there."""
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        pytest.skip(f"needs {path}")
    return path


def once(name, recipe, build):
    """The folder that `build(folder)` filled. It is built again when `recipe` changes."""
    folder = TOOLS / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    done = Path(f"{folder}.done")
    TOOLS.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            done.touch()
    return folder


def install(*argv, **options):
    done = subprocess.run(list(map(str, argv)), env=OWNER_ENV, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{argv} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"


def npm(name, *packages):
    """The node_modules folder that holds these packages, each given as name@version."""
    command = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"]
    return once(name, packages, lambda folder: install(*command, folder, *packages)) / "node_modules"


def conformance_suite():
    """The command of the official MCP conformance suite, which needs Node 22."""
    node = f"node-{sys.platform}-{'x64' if platform.machine() == 'x86_64' else 'arm64'}"
    modules = npm("conformance", "@modelcontextprotocol/conformance@0.2.0-alpha.12", f"{node}@22.24.0")
    return [modules / node / "bin/node", modules / "@modelcontextprotocol/conformance/dist/index.js"]


def pypi(name, *requirements):
    """The bin folder of an environment that holds these, each given as name==version."""
    uv = Path(sys.executable).with_name("uv")

    def build(folder):
        install(uv, "venv", "--python", sys.executable, folder)
        install(uv, "pip", "install", "--system-certs", "--python", folder / "bin/python", *requirements)

    return once(name, requirements, build) / "bin"


def conda(name, *specs):
    """The bin folder of these conda-forge packages."""
    if not shutil.which("micromamba"):
        pytest.skip(f"needs micromamba to install {name}")
    command = ["micromamba", "create", "-y", "-q", "-c", "conda-forge", "-p"]
    return once(name, specs, lambda folder: install(*command, folder / "env", *specs)) / "env/bin"


def debian(program, *packages):
    """A program from PATH or at an absolute path; when it is missing, root installs these Debian packages."""
    path = OWNER_ENV["PATH"] + ":/usr/sbin"
    if not shutil.which(program, path=path):
        if os.geteuid() or not shutil.which("apt-get"):
            pytest.skip(f"needs {program}: install {' '.join(packages)}")
        TOOLS.mkdir(parents=True, exist_ok=True)
        with open(TOOLS / "apt.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            install("apt-get", "update", "-qq")
            apt = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"]
            install("env", "DEBIAN_FRONTEND=noninteractive", *apt, *packages)
    return Path(shutil.which(program, path=path))
