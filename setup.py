"""The compiled kernels. Where they cannot be built, PyTorch and NumPy do their work."""

import sysconfig
from pathlib import Path

from setuptools import Extension, setup

is_x86 = sysconfig.get_platform().endswith(("x86_64", "amd64"))
builds = [
    Extension(
        ".".join(source.with_suffix("").parts[1:]),
        [source.as_posix()],
        depends=sorted(header.as_posix() for header in source.parent.glob("*.h")),
        libraries=["m"],
        extra_compile_args=["-O3"],
        py_limited_api=True,
        optional=True,
    )
    for source in sorted(Path("src").rglob("*.c"))
    if is_x86 or not source.stem.startswith("avx")
]
if sysconfig.get_config_var("Py_GIL_DISABLED"):  # A free-threaded Python has no stable ABI.
    setup()
else:
    setup(ext_modules=builds, options={"bdist_wheel": {"py_limited_api": "cp311"}})
