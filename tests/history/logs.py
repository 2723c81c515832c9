"""Log entries as the first release wrote them, and stores that count how many are read."""

from datetime import UTC, datetime, timedelta


def entry(caller="ann", tool="shop__lines", outcome="ok", arguments="{}", **ago):
    at = (datetime.now(UTC) - timedelta(**ago)).isoformat(timespec="milliseconds")
    names = {"caller": caller, "tool": tool, "pack": tool.partition("__")[0]}
    return {"at": at, **names, "ms": 1.5, "outcome": outcome, "arguments": arguments}


def count_reads(store):
    """A list that gains the number of entries of each read from now on."""
    counts = []

    def counting(method):
        async def counted(*arguments, **options):
            counts.append(len(found := await method(*arguments, **options)))
            return found

        return counted

    store.read, store.pick = counting(store.read), counting(store.pick)
    return counts
