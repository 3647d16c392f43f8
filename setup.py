"""Drives CMake and Ninja. The metadata is in pyproject.toml; nothing here imports torch."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()


class CMakeBuild(build_ext):
    """Configures each extension apart, so that a failing nvcc costs only the `cuda` backend."""

    def build_extension(self, ext: Extension) -> None:
        backend = ext.name.rpartition("_")[2]
        target = Path(self.get_ext_fullpath(ext.name)).resolve()
        target.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            settings = {
                "TRUSTGTN_BACKEND": backend,
                "Python_EXECUTABLE": sys.executable,
                "pybind11_DIR": pybind11.get_cmake_dir(),
            }
            defines = [f"-D{name}={value}" for name, value in settings.items()]
            try:
                subprocess.run(["cmake", "-GNinja", "-S", ROOT, "-B", folder, *defines], check=True)
                subprocess.run(["cmake", "--build", folder], check=True)
            except subprocess.CalledProcessError:
                if not ext.optional:
                    raise
                self.warn(f"the `{backend}` backend was not built (see above); the others work")
                return
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path(folder, target.name), target)


# Top-level modules: run from the checkout, Python imports the source package, which has no binary.
extensions = [Extension("_trustgtn_cpu", sources=[])]
if os.environ.get("TRUSTGTN_CUDA") != "0":
    extensions.append(Extension("_trustgtn_cuda", sources=[], optional=True))
setup(ext_modules=extensions, cmdclass={"build_ext": CMakeBuild})
