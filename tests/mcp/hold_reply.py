"""Runs a server, and holds back the reply to its first tool call until the client gives up.

usage: hold_reply.py FOLDER COMMAND...

It creates FOLDER/held once it has the reply, and passes the reply on once FOLDER/release exists.
"""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path


def main() -> None:
    folder = Path(sys.argv[1])
    server = subprocess.Popen(sys.argv[2:], stdout=subprocess.PIPE)
    writing = threading.Lock()

    def forward(line: bytes) -> None:
        with writing:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()

    def hold(line: bytes) -> None:
        while not (folder / "release").exists():
            time.sleep(0.01)
        forward(line)

    for line in server.stdout or []:
        is_tool_result = "content" in json.loads(line).get("result", {})
        if is_tool_result and not (folder / "held").exists():
            (folder / "held").touch()
            threading.Thread(target=hold, args=[line], daemon=True).start()
        else:
            forward(line)


if __name__ == "__main__":
    main()
