"""Marks each line of detsdk that this process runs, for tools/line_coverage.py.

It starts with the interpreter, opens no file that `detsdk verify` could see, and leaves
sys.settrace to detsdk. Python does not report the lines that run inside a trace or audit hook.
"""

import mmap
import os
import sys

NAME = "detsdk-line-coverage"
TOOL = 4  # a number of sys.monitoring's that no debugger or profiler claims
#: The shared memory holds the files' paths in HEADER bytes, and then LINES marks for each file.
HEADER, LINES = 2**17, 2**11
_started: list[str] = []


def start(place: str) -> None:
    """`place` is the shared memory's descriptor, under /proc."""
    if _started:  # a virtual environment reads its .pth files twice
        return
    _started.append(place)
    try:
        if NAME not in os.readlink(place):
            return
        descriptor = os.open(place, os.O_RDWR)
    except OSError:  # the measurement is over, or this process has fewer rights than the tests
        return
    memory = mmap.mmap(descriptor, 0, trackfd=False)
    os.close(descriptor)
    paths = memory[: memory.find(b"\0")].decode().split("\n")
    offsets = {path: HEADER + LINES * index for index, path in enumerate(paths)}
    monitoring = sys.monitoring
    tool, events, done = TOOL, monitoring.events, monitoring.DISABLE

    def on_start(code, _, watch=monitoring.set_local_events, line=events.LINE):
        if code.co_filename in offsets:
            watch(tool, code, line)
        return done

    def on_line(code, number):
        memory[offsets[code.co_filename] + number] = 1
        return done

    get_tool = monitoring.get_tool
    monitoring.use_tool_id(tool, NAME)
    monitoring.register_callback(tool, events.PY_START, on_start)
    monitoring.register_callback(tool, events.LINE, on_line)
    monitoring.set_events(tool, events.PY_START)
    # lock() does not restart the interpreter under a tool, which would be lost. This one returns.
    monitoring.get_tool = lambda number: None if number == tool else get_tool(number)
