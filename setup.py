"""Drives CMake and Ninja. The metadata is in pyproject.toml; nothing here imports torch."""

import shutil
import sys
import tempfile
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))  # pip runs this file from outside the import path
from setup_cuda import NotBuilt, choose_toolchain, run, switch

ROOT = Path(__file__).parent.resolve()

# Top-level modules: run from the checkout, Python imports the source package, which has no binary.
CPU = Extension("_trustgtn_cpu", sources=[])
CUDA = Extension("_trustgtn_cuda", sources=[], optional=switch() != "1")


class CMakeBuild(build_ext):
    """Configures each extension apart, so that a failing nvcc costs only the `cuda` backend."""

    why_no_cuda: str | None = None

    def run(self) -> None:
        """pip hides a build's warnings, so a note takes the place of a missing extension."""
        super().run()
        extension = Path(self.get_ext_fullpath(CUDA.name))
        note = extension.with_name(f"{CUDA.name}.txt")  # read by trustgtn_fast.ops.backends
        note.unlink(missing_ok=True)
        if self.why_no_cuda:
            extension.unlink(missing_ok=True)  # an earlier build's would not match the source
            note.write_text(self.why_no_cuda, encoding="utf-8")
            self.warn(f"the cuda backend was not built: {self.why_no_cuda}")

    def build_extension(self, ext: Extension) -> None:
        target = Path(self.get_ext_fullpath(ext.name)).resolve()
        target.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                if ext is CUDA:
                    build_cuda(target, Path(scratch))
                else:
                    build(target, Path(scratch), TRUSTGTN_BACKEND="cpu")
            except NotBuilt as reason:
                if not ext.optional:
                    raise SystemExit(f"error: {ext.name} was not built: {reason}") from None
                self.why_no_cuda = str(reason)


def build_cuda(target: Path, scratch: Path) -> None:
    nvcc, architectures = choose_toolchain(scratch)
    try:
        build(
            target,
            scratch / "build",
            TRUSTGTN_BACKEND="cuda",
            CMAKE_CUDA_COMPILER=str(nvcc),
            CMAKE_CUDA_ARCHITECTURES=architectures,
        )
    except NotBuilt as reason:
        raise NotBuilt(f"compiling with {nvcc} failed ({reason})") from None


def build(target: Path, folder: Path, **settings: str) -> None:
    settings |= {"Python_EXECUTABLE": sys.executable, "pybind11_DIR": pybind11.get_cmake_dir()}
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    print("cmake", *defines, flush=True)
    print(run("cmake", "-GNinja", "-S", ROOT, "-B", folder, *defines), flush=True)
    print(run("cmake", "--build", folder), flush=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(folder / target.name, target)


setup(ext_modules=[CPU, CUDA], cmdclass={"build_ext": CMakeBuild})
