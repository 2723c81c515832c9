"""The `data` pack's tools without a gateway, whose start would take longer than the reading."""

from types import SimpleNamespace

from mcp_tools import Caller
from mcp_tools.pack.context import Reserved
from toolpacks.data import comparing, exploring, exporting
from toolpacks.data.sources import Source


class Data:
    def __init__(self, root, encoding="utf-8"):
        self.root = root
        self.ctx = SimpleNamespace(
            settings=SimpleNamespace(roots=[root], encoding=encoding),
            reserved=Reserved(),
            caller=Caller("test"),
            wants_all=False,
            is_recheck=False,
        )

    def file(self, content, name="a.csv", **options):
        (self.root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Source(path=name, **options)

    async def preview(self, file):
        return await exploring.preview(self.ctx, file)

    async def query(self, sql, file):
        return (await exploring.query(self.ctx, sql, {"t": file}))["rows"]

    async def convert(self, file, output):
        await exporting.convert(self.ctx, file, output, for_spreadsheet=False)
        return (self.root / output).read_bytes()

    async def changes(self, old, new):
        found = await comparing.compare(self.ctx, old, new, ["k"])
        assert found["added"]["count"] == found["removed"]["count"] == 0
        return [tuple(row["changes"]["v"].values()) for row in found["changed"]["rows"]]


def column(*cells):
    """A CSV with the key `k`, and these cells as `v`."""
    return "k,v\n" + "".join(f'r{n},"{cell}"\n' for n, cell in enumerate(cells))
