from tests.server.console.conftest import chromium, operator

__all__ = ["chromium", "operator"]
