"""Uses the channel through the asynchronous Python SDK, with much going on at once."""

import asyncio

from e2b import AsyncSandbox, CommandExitException, PtySize


async def work(name):
    box = await AsyncSandbox.create(envs={"NAME": name})
    changes, lines, screen = asyncio.Queue(), asyncio.Queue(), []
    watch = await box.files.watch_dir("/home/user", on_event=changes.put_nowait, include_entry=True)
    await box.files.write("note", name)
    change = await changes.get()
    assert (change.name, change.entry.path) == ("note", "/home/user/note")
    await watch.stop()

    results = await asyncio.gather(*(box.commands.run(f"echo {i} $NAME $(cat note)") for i in range(8)))
    assert [r.stdout for r in results] == [f"{i} {name} {name}\n" for i in range(8)]
    cat = await box.commands.run("cat", background=True, stdin=True, on_stdout=lines.put_nowait)
    await box.commands.send_stdin(cat.pid, "streamed")
    assert await lines.get() == "streamed"
    assert await cat.kill()
    try:
        await box.commands.run("sudo ls")
        raise AssertionError("sudo ran")
    except CommandExitException as denial:
        assert "coding-agent/sudo" in denial.stderr

    terminal = await box.pty.create(PtySize(rows=24, cols=80), on_data=screen.append)
    await box.pty.send_stdin(terminal.pid, b"echo $((6 * 7)); exit\n")
    await terminal.wait()
    assert b"42" in b"".join(screen)
    (fork,) = await box.fork()
    assert await box.kill() and not await box.is_running()
    assert await fork.files.read("note") == name


async def main():
    await asyncio.wait_for(asyncio.gather(*map(work, ["one", "two", "three"])), 120)
    print("done")


asyncio.run(main())
