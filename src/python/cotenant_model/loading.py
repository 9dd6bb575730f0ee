"""Imports a model's file as Triton does, so that it finds the files beside it."""

from __future__ import annotations

import sys
from importlib import machinery, util
from pathlib import Path
from types import ModuleType
from typing import Any

from cotenant_model import own_files
from cotenant_model.messages import Opening


class _LoaderWithoutCache(machinery.SourceFileLoader):
    def set_data(self, *_arguments: Any, **_options: Any) -> None:
        """Writes no __pycache__, which would be a change to the owner's repository."""


def _write_no_bytecode_under(folder: Path) -> None:
    finder_for = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_LoaderWithoutCache, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )

    def hook(entry: str) -> Any:
        path = Path(entry).absolute()
        if not path.is_relative_to(folder) or "site-packages" in path.parts:
            raise ImportError("not one of the model's own folders")
        return finder_for(entry)

    sys.path_hooks.insert(0, hook)


def triton_folder_of(opening: Opening) -> Path | None:
    """The folder that has the model's versions, if it is in a Triton repository."""
    version = Path(opening.source).absolute().parent
    given = opening.context.get("model_repository")
    is_versioned = given and version.name.isdigit() and version.parent == Path(given).absolute()
    return version.parent if is_versioned else None


def _register(name: str, file: Path, folders: list[str] | None = None) -> ModuleType:
    spec = util.spec_from_file_location(
        name, file, loader=_LoaderWithoutCache(name, str(file)), submodule_search_locations=folders
    )
    assert spec is not None
    sys.modules[name] = util.module_from_spec(spec)
    return sys.modules[name]


def _run(module: ModuleType, code: bytes) -> None:
    exec(compile(code, str(module.__file__), "exec", dont_inherit=True), vars(module))


def import_model(opening: Opening) -> ModuleType:
    """The module is `VERSION.model`, so `import helper` and `from . import helper` both work."""
    source = Path(opening.source).absolute()
    triton_folder = triton_folder_of(opening)
    _write_no_bytecode_under(triton_folder or source.parent)
    sys.path += [str(folder) for folder in (source.parent, triton_folder) if folder]

    copies = own_files.install(opening)
    start = source.parent / "__init__.py"
    package = _register(source.parent.name if triton_folder else "1", start, [str(source.parent)])
    if triton_folder and (str(start) in copies or start.is_file()):
        _run(package, copies[str(start)] if str(start) in copies else start.read_bytes())
    name = f"{package.__name__}.{source.stem.replace('.', '_')}"
    if name not in sys.modules:
        _run(_register(name, source), Path(opening.code_path).read_bytes())
    return sys.modules[name]
