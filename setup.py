"""The compiled kernel. Where it cannot be built, PyTorch does its work."""

import sysconfig
from pathlib import Path

from setuptools import Extension, setup

KERNEL = Path("src/entire/torch/fast/kernel")
builds = [
    Extension(
        f"entire.torch.fast.kernel.{source.stem}",
        [source.as_posix()],
        depends=sorted(header.as_posix() for header in KERNEL.glob("*.h")),
        libraries=["m"],
        extra_compile_args=["-O3"],
        py_limited_api=True,
        optional=True,
    )
    for source in sorted(KERNEL.glob("*.c"))
]
if sysconfig.get_config_var("Py_GIL_DISABLED"):  # A free-threaded Python has no stable ABI.
    setup()
else:
    setup(ext_modules=builds, options={"bdist_wheel": {"py_limited_api": "cp311"}})
