"""The CUDA source, compiled once against emulator/, for the tests that run it with no GPU."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"


def load(spec):
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build_extension(folder):
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the CUDA emulator needs Linux and g++")
    pybind11 = pytest.importorskip("pybind11")
    includes = HERE / "emulator", CSRC, pybind11.get_include(), sysconfig.get_path("include")
    flags = "-std=c++20 -fPIC -fvisibility=hidden -fno-strict-aliasing"
    flags += " -fsanitize=alignment -fsanitize-undefined-trap-on-error"  # as a GPU would fault
    command = ["g++", *shlex.split(f"{flags} {os.environ.get('CXXFLAGS', '')}")]
    jobs = [
        subprocess.Popen(
            [*command, *(f"-I{path}" for path in includes), "-xc++", "-c", CSRC / "cuda" / source],
            cwd=folder,
        )
        for source in ("kernels.cu", "dense.cu", "plan.cu", "timeline.cu", "module.cpp")
    ]
    assert {job.wait() for job in jobs} == {0}
    subprocess.run([*command, "-shared", *folder.glob("*.o"), "-ocuda.so"], cwd=folder, check=True)
    name = "emulated._trustgtn_cuda"  # under the real one's name, pybind11 would mix the two up
    return load(importlib.util.spec_from_file_location(name, folder / "cuda.so"))


@pytest.fixture(scope="session")
def emulated(tmp_path_factory):
    """A copy of the `cuda` backend that launches in the emulator."""
    extension = build_extension(tmp_path_factory.mktemp("emulator"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "_trustgtn_cuda", extension)
        cuda = load(importlib.util.find_spec("trustgtn_fast.ops.backends.cuda"))
    cuda.launch = lambda _, kernel, arguments: getattr(extension, kernel)(0, 0, **arguments)
    cuda.DEVICE = "cpu"
    return cuda
