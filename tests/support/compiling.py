"""Small native libraries that tests write for themselves."""

import subprocess

from opsmith.engine.library import wheel_folder


def compile_library(path, source, with_tensorflow=False):
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", path]
    if with_tensorflow:
        wheel = wheel_folder()
        command += [f"-I{wheel}/include", f"-L{wheel}"]
        command += ["-l:libtensorflow_framework.so.2"]
    subprocess.run(command, input=source, text=True, check=True)
    return path
