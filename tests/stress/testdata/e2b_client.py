"""For each line "URL<tab>COMMAND", runs the command in a new sandbox and prints one line."""

import os
import sys

from e2b import Sandbox

for line in sys.stdin:
    url, command = line.rstrip("\n").split("\t")
    os.environ["E2B_API_URL"] = os.environ["E2B_SANDBOX_URL"] = url
    try:
        with Sandbox.create(timeout=10) as box:
            box.files.write("job.sh", command)
            reply = box.commands.run(command).stdout
        print("printed", *reply.split(), flush=True)
    except Exception as error:
        print("failed", repr(error), flush=True)
