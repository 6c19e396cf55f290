"""A model that follows a script, behind an OpenAI-style HTTP server on loopback."""

import itertools
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_call_ids = itertools.count()


@dataclass
class Raw:
    """An answer that is not a reply: an error, or garbage."""

    status: int
    body: bytes = b'{"error": {"message": "scripted failure"}}'
    headers: dict = field(default_factory=dict)


def fenced(source, preface=""):
    return {"content": f"{preface}\n```python\n{source}```\n"}


def call(name, arguments=None, /, **keywords):
    text = json.dumps(keywords) if arguments is None else arguments
    return {
        "id": f"call_{next(_call_ids)}",
        "type": "function",
        "function": {"name": name, "arguments": text},
    }


def calls(*each):
    return {"content": None, "tool_calls": list(each)}


def in_turn(*replies):
    """A script that gives these replies, and then the last one for ever."""
    remaining = itertools.chain(replies, itertools.repeat(replies[-1]))
    return lambda request: next(remaining)


class ScriptedServer:
    """`script` takes a request's JSON, and gives a message or a Raw."""

    def __init__(self, script, *, usage=(1000, 200), key=None, host="127.0.0.1"):
        self.requests = []
        self.billed = []  # (input tokens, output tokens) of each reply.
        self._script, self._usage, self._key = script, usage, key
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self._send(server._refusal(self.headers) or Raw(200, b'{"data": []}'))

            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self._send(server._refusal(self.headers) or server._answer(request))

            def _send(self, raw):
                self.send_response(raw.status)
                for name, value in {"Content-Type": "application/json", **raw.headers}.items():
                    self.send_header(name, value)
                self.send_header("Content-Length", str(len(raw.body)))
                self.end_headers()
                self.wfile.write(raw.body)

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer((host, 0), Handler, bind_and_activate=False)
        self._http.request_queue_size = 128
        self._http.server_bind()
        self._http.server_activate()
        self._http.handle_error = lambda *_: None  # A client that was killed.
        self.url = f"http://{host}:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def _refusal(self, headers):
        if self._key and headers.get("Authorization") != f"Bearer {self._key}":
            return Raw(401, b'{"error": {"message": "Incorrect API key"}}')
        return None

    def _answer(self, request):
        self.requests.append(request)
        message = self._script(request)
        if isinstance(message, Raw):
            return message
        finish = "tool_calls" if message.get("tool_calls") else "stop"
        body = {
            "id": "scripted",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [{"index": 0, "finish_reason": finish, "message": {"role": "assistant", **message}}],
        }
        if self._usage:
            read, written = self._usage
            self.billed.append(self._usage)
            body["usage"] = {
                "prompt_tokens": read,
                "completion_tokens": written,
                "total_tokens": read + written,
            }
        return Raw(200, json.dumps(body).encode())
