"""Reading a run's events while it writes them."""

import json
from pathlib import Path

from detsdk._observer import events
from detsdk._verify.programs.event_reader import EventReader
from detsdk._verify.programs.run_result import Listings


def test_a_line_that_is_finished_during_a_read_is_read_whole(monkeypatch):
    journal = Path(f"{events.EVENTS}-1.jsonl")
    lines = "".join(f"{json.dumps(events.encoded(events.Wrote(n, 0)))}\n" for n in "ab").encode()
    journal.write_bytes(lines[:-5])

    class Growing:
        """The journal, whose writer ends its line just after that has been read."""

        def __init__(self, file):
            self.file, self.seek = file, file.seek

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

        def __iter__(self):
            for line in self.file:
                if not line.endswith(b"\n"):
                    with open(journal, "ab") as writer:
                        writer.write(lines[-5:])
                yield line

    monkeypatch.setattr(Path, "open", lambda path, mode: Growing(open(path, mode)))  # noqa: SIM115
    reader = EventReader(Path(), Listings(Path("listings")))
    reader.read_on()
    assert list(reader.written) == ["a"]
    reader.read_on()
    assert list(reader.written) == ["a", "b"]
