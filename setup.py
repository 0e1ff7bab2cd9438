"""The compiled kernel. Where it cannot be built, PyTorch does its work."""

from pathlib import Path

from setuptools import Extension, setup

KERNEL = Path("src/entire/learning/kernel")
builds = [
    Extension(
        f"entire.learning.kernel.{source.stem}",
        [source.as_posix()],
        depends=sorted(header.as_posix() for header in KERNEL.glob("*.h")),
        libraries=["m"],
        extra_compile_args=["-O3"],
        py_limited_api=True,
        optional=True,
    )
    for source in sorted(KERNEL.glob("*.c"))
]
setup(ext_modules=builds, options={"bdist_wheel": {"py_limited_api": "cp311"}})
