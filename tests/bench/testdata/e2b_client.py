"""Does what each line of its input names, through the E2B SDK, and then prints a line."""

import io
import sys

from e2b import Sandbox

boxes = []


class Zeros(io.RawIOBase):
    def __init__(self, size):
        self.left = size

    def readable(self):
        return True

    def readinto(self, buffer):
        count = min(len(buffer), self.left)
        self.left -= count
        return count


def first():
    boxes.append(Sandbox.create(timeout=3600))
    boxes[-1].commands.run("true")


def next_():
    boxes[-1].commands.run("true")


def live():
    boxes.append(Sandbox.create(timeout=3600))
    boxes[-1].commands.run("sleep 3600", background=True, timeout=0).disconnect()


def count():
    return sum(len(box.commands.list()) for box in boxes)


def write(size):
    boxes[-1].files.write("large", Zeros(int(size)))


def read():
    return sum(map(len, boxes[-1].files.read("large", format="stream")))


def kill():
    while boxes:
        boxes.pop().kill()


work = {f.__name__.rstrip("_"): f for f in (first, next_, live, count, write, read, kill)}
for line in sys.stdin:
    name, *args = line.split()
    print(work[name](*args) or 0, flush=True)
