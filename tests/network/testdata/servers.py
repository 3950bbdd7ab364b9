"""Serves gRPC with and without TLS, and a WebSocket. Each repeats the key it is given."""
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from websockets.sync.server import serve

certificate, private, secure, plain, socket_port = sys.argv[1:]


def unary(_, context):
    key = dict(context.invocation_metadata())["authorization"]
    context.set_trailing_metadata([("echo", key)])
    return key.encode()


def talk(socket):
    socket.send(socket.request.headers["Authorization"])
    for message in socket:
        socket.send(message)


server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("Echo", {
    "Unary": grpc.unary_unary_rpc_method_handler(unary),
    "Stream": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
    "Fail": grpc.unary_unary_rpc_method_handler(lambda _, context: context.abort(grpc.StatusCode.NOT_FOUND, "none such")),
})])
server.add_secure_port(secure, grpc.ssl_server_credentials([(Path(private).read_bytes(), Path(certificate).read_bytes())]))
server.add_insecure_port(plain)
server.start()
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(certificate, private)
serve(talk, "127.0.0.1", int(socket_port), ssl=tls).serve_forever()
