"""A stand-in for the model, for tests that run the real Claude Code."""

import json
import uuid
from http.server import BaseHTTPRequestHandler


class StandIn(BaseHTTPRequestHandler):
    """A subclass has `reply(asked)`, which returns a text, or a tool's name and its arguments."""

    def do_POST(self):
        reply = self.reply(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if isinstance(reply, str):
            block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}, "end_turn"
        else:
            block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": reply[0], "input": {}}
            delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(reply[1])}, "tool_use"
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "model": "stand-in", "usage": usage}
        events = {
            "message_start": {"message": {**message, "type": "message", "content": []}},
            "content_block_start": {"index": 0, "content_block": block},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": {"stop_reason": stop}, "usage": usage},
            "message_stop": {},
        }
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for kind, fields in events.items():
            self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

    def log_message(self, *_):
        pass


def environment_for(server):
    return {
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}",
        "ANTHROPIC_API_KEY": "made-up",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
