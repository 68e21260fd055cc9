from __future__ import annotations

import signal


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"ended with exit status {status}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
