"""Clients that wait on a real server, and cost the test no thread."""

import socket
from http.client import HTTPResponse
from urllib.parse import urlencode, urlsplit

import psutil
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri


def _dial(address):
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)  # One that is not read is soon felt.
    connection.settimeout(120)
    connection.connect(("127.0.0.1", urlsplit(address).port))
    return connection


class Request:
    """A GET, of which nothing is read until the test asks."""

    def __init__(self, address, token, path, /, **params):
        self.socket = _dial(address)
        head = f"GET /v1/{path}?{urlencode(params)} HTTP/1.1\r\nHost: localhost\r\nX-Nomad-Token: {token}\r\n\r\n"
        self.socket.sendall(head.encode())

    def response(self):
        response = HTTPResponse(self.socket)
        response.begin()
        return response

    def close(self):
        self.socket.close()


class Socket:
    """A WebSocket, which is likewise read only on demand."""

    def __init__(self, address, path, headers):
        self.socket = _dial(address)
        self._protocol = ClientProtocol(parse_uri(address.replace("http", "ws") + path), origin=address, max_size=None)
        self._events = []
        handshake = self._protocol.connect()
        handshake.headers.update(headers)
        self._protocol.send_request(handshake)
        self._flush()
        assert self._next_event().status_code == 101

    def send(self, text):
        self._protocol.send_text(text.encode())
        self._flush()

    def next(self):
        """A message, or the code that it was closed with."""
        while True:
            match self._next_event():
                case Frame(opcode=Opcode.TEXT, data=data):
                    return bytes(data).decode()
                case Frame(opcode=Opcode.CLOSE):
                    return self._protocol.close_rcvd.code

    def close_code(self):
        while isinstance(message := self.next(), str):
            pass
        return message

    def close(self):
        self.socket.close()

    def _next_event(self):
        while not self._events:
            data = self.socket.recv(2**16)
            assert data, "the server hung up"
            self._protocol.receive_data(data)
            self._events = self._protocol.events_received()
        return self._events.pop(0)

    def _flush(self):
        self.socket.sendall(b"".join(self._protocol.data_to_send()))


def session_cookie(server):
    with server.client() as browser:
        browser.get(urlsplit(server.login_link()).path)
        return {"Cookie": f"corral_session={browser.cookies['corral_session']}"}


def database_connections(process: psutil.Process, postgres_port=None):
    if postgres_port:
        return sum(bool(each.raddr) and each.raddr.port == postgres_port for each in process.net_connections())
    return sum(each.path.endswith("corral.db") for each in process.open_files())
