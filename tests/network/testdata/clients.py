"""Calls servers.py. Each message of a stream waits for the echo of the one before."""
import os
import queue
import sys

import grpc
from websockets.sync.client import connect

kind, target = sys.argv[1:]
key, long = os.environ["KEY"], "x" * 1000000

if kind == "socket":
    with connect(target, additional_headers={"Authorization": key}, open_timeout=60) as socket:
        print("greeting", socket.recv())
        socket.send("word")
        word = socket.recv()
        socket.send(long)
        print("echo", word, len(socket.recv()))
    sys.exit()

channel = grpc.secure_channel(target, grpc.ssl_channel_credentials()) if target.endswith(":443") else grpc.insecure_channel(target)
reply, call = channel.unary_unary("/Echo/Unary").with_call(b"", metadata=[("authorization", key)])
print("unary", reply.decode(), "trailer", dict(call.trailing_metadata())["echo"])

outbox, echoes = queue.Queue(), []
replies = channel.stream_stream("/Echo/Stream")(iter(outbox.get, None))
for message in "one", "two", long:
    outbox.put(message.encode())
    echoes.append(next(replies).decode())
outbox.put(None)
assert list(replies) == []
print("stream", echoes[0], echoes[1], len(echoes[2]))

for method in "/Echo/Fail", "/Admin/Drop":
    try:
        channel.unary_unary(method)(b"")
    except grpc.RpcError as error:
        print(error.code().name, error.details())
