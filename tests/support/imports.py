"""Imports that fail as they do on other machines."""

import sys
from types import SimpleNamespace


def without_its_dll(module, monkeypatch):
    """As on a Windows that lacks the Visual C++ runtime."""

    def find_spec(name, *_):
        if name == module:
            raise ImportError(f"DLL load failed while importing {name}: The module was not found.")

    monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setattr(sys, "meta_path", [SimpleNamespace(find_spec=find_spec), *sys.meta_path])
