"""Compiles the library and generates both kinds of bindings, straight into the wheel."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

HERE = Path(__file__).resolve().parent
TARGETS = {"ops": "opsmith", "tf_ops": "tensorflow"}


class BuildWithBindings(build_py):
    """All that is in the build folder goes into the wheel, data files too."""

    def run(self) -> None:
        super().run()
        package = Path(self.build_lib, "zero_out")
        environment = os.environ | {"PYTHON": sys.executable}
        subprocess.run(
            ["sh", HERE / "build.sh"], cwd=package, env=environment, check=True
        )
        generate = [sys.executable, "-m", "opsmith.cli", "generate"]
        for name, target in TARGETS.items():
            options = "--registry", "zero_out.so", "--target", target, "--out", name
            subprocess.run([*generate, *options], cwd=package, check=True)


class PlatformDistribution(Distribution):
    """A wheel with a compiled library is for one platform."""

    def has_ext_modules(self) -> bool:
        return True


def tensorflow_requirement() -> str:
    """A library works only with the release that it was built for."""
    name = metadata.packages_distributions()["tensorflow"][0]
    major, minor, *_ = metadata.version(name).split(".")
    return f"{name}=={major}.{minor}.*"


setup(
    cmdclass={"build_py": BuildWithBindings},
    distclass=PlatformDistribution,
    install_requires=[tensorflow_requirement()],
)
