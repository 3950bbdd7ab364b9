"""Uses all that the channel offers through the synchronous Python SDK."""

import io
import os
import time
import urllib.request

from e2b import CommandExitException, FileNotFoundException, PtySize, Sandbox, SandboxException, SandboxQuery, TimeoutException


def fails(kind, call, *args, **options):
    try:
        call(*args, **options)
    except kind as error:
        return error
    raise AssertionError(f"{call.__name__}{args} did not fail")


def eventually(check):
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.05)


box = Sandbox.create(metadata={"job": "a&b c"}, envs={"SHARED": "one"}, timeout=600)
run, files = box.commands.run, box.files

# The sandbox
other = Sandbox.create()
assert [s.sandbox_id for s in Sandbox.list(SandboxQuery(metadata={"job": "a&b c"})).next_items()] == [box.sandbox_id]
pages = Sandbox.list(limit=1)
assert [pages.next_items()[0].sandbox_id for _ in range(2)] == [other.sandbox_id, box.sandbox_id] and not pages.has_next
assert Sandbox.connect(box.sandbox_id).commands.run("echo $SHARED").stdout == "one\n"
box.set_timeout(900)
assert 800 < box.get_info().end_at.timestamp() - time.time() <= 900
assert "not offered" in str(fails(SandboxException, box.pause))
assert "not offered" in str(fails(SandboxException, run, "id", user="root"))

# Commands
result = run("echo $OWN $PWD; echo é >&2", envs={"OWN": "two"}, cwd="/tmp")
assert (result.stdout, result.stderr) == ("two /tmp\n", "é\n")
assert len(run("head -c 5000000 /dev/zero").stdout) == 5_000_000
assert fails(CommandExitException, run, "exit 3").exit_code == 3
denial = fails(CommandExitException, run, "sudo ls")
assert denial.exit_code == 126 and "coding-agent/sudo" in denial.stderr
fails(TimeoutException, run, "sleep 600", timeout=1)
eventually(lambda: not box.commands.list())
cat = run("cat", background=True, stdin=True)
box.commands.send_stdin(cat.pid, "a")
box.commands.stream_input(cat.pid, [b"b", b"c"])
box.commands.close_stdin(cat.pid)
assert cat.wait().stdout == "abc"
reader = run("head -n 1", background=True, stdin=True)
reader.disconnect()
reader = box.commands.connect(reader.pid)
box.commands.send_stdin(reader.pid, "later\n")
assert reader.wait().stdout == "later\n"
sleeper = run("sleep 600", background=True)
assert [p.pid for p in box.commands.list()] == [sleeper.pid]
assert sleeper.kill() and not sleeper.kill()

# A terminal
terminal, screen = box.pty.create(PtySize(rows=24, cols=80)), []
box.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
box.pty.send_stdin(terminal.pid, b"until [ $(stty size | cut -c1-2) = 30 ]; do :; done; stty size; exit\n")
terminal.wait(on_pty=screen.append)
assert b"30 100" in b"".join(screen)

# Files
data = os.urandom(3_000_000)
files.make_dir("seen")
watch = files.watch_dir("seen", recursive=True)
files.write_files([{"path": 'seen/a "b".txt', "data": "text"}, {"path": "deep/er/data", "data": data}])
files.write("packed", io.BytesIO(data), gzip=True)
assert files.read('seen/a "b".txt') == "text"
assert files.read("deep/er/data", format="bytes") == data == b"".join(files.read("packed", format="stream"))
eventually(lambda: any(event.name == 'a "b".txt' for event in watch.get_new_events()))
watch.stop()
assert [e.path for e in files.list("deep", depth=2)] == ["/home/user/deep/er", "/home/user/deep/er/data"]
assert files.rename("deep/er/data", "new/data").size == len(data) == files.get_info("~/new/data").size
files.remove("deep")
assert not files.exists("deep") and not files.make_dir("new")
fails(FileNotFoundException, files.read, "deep/er/data")
fails(FileNotFoundException, other.files.read, "packed")
assert urllib.request.urlopen(box.download_url("packed", use_signature_expiration=60)).read() == data

# A port
run("python3 -m http.server 8000 --bind 127.0.0.1", background=True)
page = urllib.request.Request(os.environ["E2B_SANDBOX_URL"] + "/packed", headers={"Host": box.get_host(8000)})
eventually(lambda: run("(: </dev/tcp/127.0.0.1/8000) && echo up || true").stdout)
assert urllib.request.urlopen(page).read() == data
usage = box.get_metrics()[-1]
assert 1_000_000 < usage.mem_used < usage.mem_total and 2 * len(data) <= usage.disk_used < usage.disk_total

# Forks and snapshots
snapshot = box.create_snapshot()
forks = box.fork(count=2)
forks[0].files.write("packed", "changed")
assert forks[1].files.read("packed", format="bytes") == data == files.read("packed", format="bytes")
waiting = run("sleep 600", background=True)
assert box.kill() and not box.kill() and not box.is_running()
assert "killed" in str(fails(SandboxException, waiting.wait))
assert [s.snapshot_id for s in Sandbox.list_snapshots().next_items()] == [snapshot.snapshot_id]
assert Sandbox.create(snapshot.snapshot_id).files.read("new/data", format="bytes") == data
assert Sandbox.delete_snapshot(snapshot.snapshot_id) and not Sandbox.delete_snapshot(snapshot.snapshot_id)
print("done")
