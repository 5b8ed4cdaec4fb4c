"""What Apple and PyTorch publish, to check our declarations against. Nothing in it is run.

`python tests/metal/references.py` downloads the macOS wheels into build/metal-references.
"""

import subprocess
import sys
import zipfile
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "build" / "metal-references"
WHEELS = {
    "mlx_metal": "0.32.5",  # holds Apple's metal-cpp
    "pyobjc_framework_cocoa": "13.1",
    "torch": "2.13.0",
}


def find(name):
    return next(FOLDER.glob(f"{name}-{WHEELS[name]}-*.whl"), None)


def wheel(name):
    import pytest

    if not find(name):
        pytest.skip(f"no macOS wheel of {name}: run python tests/metal/references.py")
    return zipfile.ZipFile(find(name))


if __name__ == "__main__":
    wanted = [f"{name}=={version}" for name, version in WHEELS.items() if not find(name)]
    if wanted:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", FOLDER]
        target = ["--platform=macosx_14_0_arm64", "--python-version=3.11", "--only-binary=:all:"]
        sys.exit(subprocess.call([*download, *target, *wanted]))
