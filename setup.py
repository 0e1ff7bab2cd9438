"""The one compiled module. Where it cannot be built, PyTorch does its work."""

from setuptools import Extension, setup

descent = Extension(
    "entire.learning._descent",
    ["src/entire/learning/_descent.c"],
    libraries=["m"],
    extra_compile_args=["-O3"],
    py_limited_api=True,
    optional=True,
)
setup(ext_modules=[descent], options={"bdist_wheel": {"py_limited_api": "cp311"}})
