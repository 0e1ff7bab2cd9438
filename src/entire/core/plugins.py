"""Users' own code: from a setting's `my_module:name` to the object that it names, and a digest of that code.

Her code is the named module with its whole package, and whatever these import that is no installed library.
"""

import ast
import hashlib
import importlib.util
import pkgutil
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from entire.core.errors import PRODUCT_FOLDER, InputError

_project: list[Path] = []  # The one folder that is on `sys.path` for her.
_imported: dict[str, bytes] = {}  # The text of each module of hers, as it was imported from there.
_stand_in: list[Path] = []


def load_object(key: str, reference: str, folder: Path | None = None) -> Any:
    """What the setting `key` names, looked for in `folder` first. Without one, it is the last or the current folder."""
    module, folder = (
        reference.partition(":")[0],
        next(filter(None, [*_stand_in, folder, *_project, Path.cwd()])).resolve(),
    )
    if module.endswith(".py"):
        raise InputError(f"{key} = {reference!r} names a file. Name the module, without .py.")
    files, beside = own_modules(module, folder), folder / f"{module}.py"
    if beside.is_file() and not (module in files and files[module].is_relative_to(folder)):
        raise InputError(f"{key} = {reference!r}: {beside} has the name of another module that is in use. Rename it.")
    _note_texts(files)
    try:
        return pkgutil.resolve_name(reference)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{key} = {reference!r} cannot be loaded: {type(error).__name__}({str(error)!r}). The module must be "
            f"installed or lie in {folder}, import without errors, and define that name."
        ) from error


def load_plugin(key: str, reference: str, folder: Path | None = None) -> Callable[..., Any]:
    plugin: Callable[..., Any] = load_object(key, reference, folder)
    if not callable(plugin):
        raise InputError(f"{key} = {reference!r} is a {type(plugin).__name__}. Name a function.")
    return plugin


def sources_of(reference: str, folder: Path) -> dict[str, bytes]:
    """The text of her code behind a reference, by the paths that its files have under a project's folder."""
    return {
        name.replace(".", "/") + ("/__init__.py" if path.name == "__init__.py" else ".py"): path.read_bytes()
        for name, path in own_modules(reference.partition(":")[0], folder.resolve()).items()
    }


@contextmanager
def standing_in(sources: Mapping[str, bytes]) -> Iterator[None]:
    """In the block her code is that of `sources`, whatever her folder holds by now."""
    with tempfile.TemporaryDirectory(prefix="entire-code-") as folder:
        for name, text in sources.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(text)
        _stand_in.append(Path(folder).resolve())
        try:
            yield
        finally:
            _stand_in.pop()


def source_digest(reference: str, folder: Path) -> str | None:
    """Of the code behind a reference, installed or not, or None if there is none. Nothing of it is run."""
    module = reference.partition(":")[0]
    files = own_modules(module, folder.resolve()) or _package(module.partition(".")[0])
    return digest_of({name: path.read_bytes() for name, path in files.items()}) if module in files else None


def digest_of(files: Mapping[str, bytes]) -> str:
    """Line ends do not count, since Git changes them from one system to another."""
    digests = {name: hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest() for name, text in files.items()}
    return hashlib.sha256(ascii(sorted(digests.items())).encode()).hexdigest()


def is_users_file(filename: str) -> bool:
    path = Path(filename)
    is_ours = path.is_relative_to(PRODUCT_FOLDER) or path.is_relative_to(sysconfig.get_path("stdlib"))
    return path.is_absolute() and not is_ours and {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def own_modules(module: str, folder: Path) -> dict[str, Path]:
    """The files of her code, by their dotted names."""
    _enter(folder := next(iter(_stand_in), folder))
    files, waiting, seen = dict[str, Path](), {module.partition(".")[0]}, {"entire", "__main__"}
    while waiting := waiting - seen:
        seen.add(top := waiting.pop())
        files |= (package := _package(top, is_users_file))
        waiting |= {name for path in package.values() for name in _imported_by(path, folder)}
    return files


def _package(top: str, is_wanted: Callable[[str], bool] = bool) -> dict[str, Path]:
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return {}
    files = {}
    for place in filter(is_wanted, (spec.submodule_search_locations or [spec.origin or ""]) if spec else ()):
        for path in sorted(Path(place).rglob("*.py")) if Path(place).is_dir() else [Path(place)]:
            parts = path.relative_to(place).with_suffix("").parts if path != Path(place) else ()
            if path.is_file() and all(map(str.isidentifier, parts)):
                files[".".join((top, *parts)).removesuffix(".__init__")] = path
    return files


def _imported_by(path: Path, folder: Path) -> Iterator[str]:
    """Top-level names, also of imports inside functions. A computed import may be of any module in the folder."""
    with suppress(SyntaxError, ValueError):  # Importing it will say so.
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
                yield from (found.name for found in pkgutil.iter_modules([str(folder)]))


def _enter(folder: Path) -> None:
    """Two projects may have modules of the same name."""
    if _project != [folder]:
        _forget()
        with suppress(ValueError, IndexError):
            sys.path.remove(str(_project.pop()))
    if _project != [folder] or str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    _project[:] = [folder]
    importlib.invalidate_caches()


def _note_texts(files: Mapping[str, Path]) -> None:
    """After an edit all are imported anew, since the others may hold names from the one that changed."""
    texts = {name: path.read_bytes() for name, path in files.items()}
    if any(_imported.get(name, text) != text for name, text in texts.items()):
        _forget()
    for name in texts.keys() - _imported.keys():
        with suppress(OSError):  # Its bytecode would miss an edit of the same size in the same second.
            Path(importlib.util.cache_from_source(files[name])).unlink()
    _imported.update(texts)


def _forget() -> None:
    tops = {name.partition(".")[0] for name in _imported}
    for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
        del sys.modules[name]
    _imported.clear()
