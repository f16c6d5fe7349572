"""Finds providers by name: opweave's own, and those that other packages declare as entry points."""

from __future__ import annotations

import pkgutil
from contextlib import suppress

from opweave.errors import InvalidInputError, OpweaveError, UnsupportedError, listed
from opweave.locks import COMPILING
from opweave.providers.provider import Provider

ENTRY_POINTS = "opweave.providers"
_OWN = {
    "cuda": "opweave.providers.gpu.cuda:CudaProvider",
    "webgpu": "opweave.providers.gpu.webgpu:WebGpuProvider",
    "onednn": "opweave.providers.onednn:OneDnnProvider",
    "cpu": "opweave.providers.cpu.provider:CpuProvider",
    "reference": "opweave.providers.reference:ReferenceProvider",
}
_opened: dict[str, Provider] = {}


def _declared() -> dict[str, str]:
    from importlib.metadata import entry_points  # It reads every package's metadata, which takes a while.

    # An entry point may have spaces, and extras in brackets.
    return {
        each.name: each.value.partition("[")[0].replace(" ", "") for each in entry_points(group=ENTRY_POINTS)
    } | _OWN


def load_provider(name: str) -> Provider:
    if name not in _opened:
        kind = name.partition(":")[0]
        if (path := _OWN.get(kind) or _declared().get(kind)) is None:
            raise InvalidInputError(f"provider {name!r} is not available. The providers are {listed(_declared())}.")
        with COMPILING:
            _opened[name] = _opened.get(name) or _open(name, path)
    return _opened[name]


def _open(name: str, path: str) -> Provider:
    try:
        provider = pkgutil.resolve_name(path)(name)
    except OpweaveError:
        raise
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UnsupportedError(f"provider {name!r} failed to load from {path}: {cause}") from error
    if not isinstance(provider, Provider):
        raise UnsupportedError(f"provider {name!r} is {path}, which is not a subclass of opweave.extend.Provider.")
    return provider


def available_providers() -> list[str]:
    """The names of the providers that work on this machine."""
    working = []
    for name in _declared():
        with suppress(OpweaveError):
            working.append(load_provider(name).name)
    return working
