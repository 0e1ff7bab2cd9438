"""Build the C kernels with another compiler, or for another processor, and run their tests on that build.

    CC=clang .venv/bin/python tests/other_compilers.py
    .venv/bin/python tests/other_compilers.py qemu-aarch64 -L ROOT ROOT/usr/bin/python3.11

The arguments start the Python that builds and calls the kernels. It needs no packages, since the tests run here.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parents[1]
TESTS = ["tests/torch_learner/test_compiled.py", "tests/trees/test_sums.py"]


def serve(folder):
    """In the other Python. It answers a call with its error, and its arguments as they are afterwards."""
    sys.path += [f"{folder}/entire/torch/fast/kernel", f"{folder}/entire/trees"]
    while sys.stdin.buffer.peek():
        module, function, arguments = pickle.load(sys.stdin.buffer)
        error = None
        try:
            loaded = import_module(module)
            if function:
                getattr(loaded, function)(*arguments)
        except (ImportError, ValueError) as raised:
            error = raised
        pickle.dump((error, arguments), sys.stdout.buffer)
        sys.stdout.flush()


def call(server, module, function, *arguments):
    sent = [bytearray(one.tobytes()) if hasattr(one, "tobytes") else one for one in arguments]
    pickle.dump((module, function, sent), server.stdin)
    server.stdin.flush()
    error, returned = pickle.load(server.stdout)
    if error:
        raise error
    for array, before, after in zip(arguments, sent, returned, strict=True):
        if before != after:
            memoryview(array).cast("B")[:] = after


def main(python):
    import pytest
    import setuptools

    from entire.torch.fast import kernel
    from entire.trees import kernel as trees

    with tempfile.TemporaryDirectory() as folder:
        build = [*python, "setup.py", "build_ext", "--build-lib", folder, "--build-temp", f"{folder}/objects"]
        subprocess.run(
            build, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(Path(setuptools.__file__).parents[1])}, check=True
        )
        with subprocess.Popen(
            [*python, __file__, "--serve", folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as server:
            builds = []
            for name in (*kernel.BUILDS, "compiled"):
                try:
                    call(server, name, None)
                    builds.append(name)
                except ImportError as error:
                    print(f"{name}: {error}")
            if builds[-2:] != ["portable", "compiled"]:
                sys.exit("A kernel that every processor can run was not built.")
            kernel.BUILDS, kernel.load = builds[:-1], lambda name: partial(call, server, name, "descend")
            kernel.descend = kernel.load("portable")
            trees.compiled = SimpleNamespace(
                **{f: partial(call, server, "compiled", f) for f in ("walk", "accumulate")}
            )
            return pytest.main(["-q", *(str(ROOT / name) for name in TESTS)])


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main(sys.argv[1:] or [sys.executable]))
