"""Conversations to share, and ways to read what was made of them."""

import io
from html.parser import HTMLParser

from sessiondb import formats

TOKEN = "ghp" + "_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def tool_use(name, arguments):
    return assistant([{"type": "tool_use", "id": "1", "name": name, "input": arguments}])


def tool_result(content):
    return user([{"type": "tool_result", "tool_use_id": "1", "content": content}])


def image(data, type="image/png"):
    return {"type": "image", "source": {"type": "base64", "media_type": type, "data": data}}


def everywhere(text):
    """Messages that have the text in every place that is shown."""
    return [
        *(user(text), assistant([{"type": "thinking", "thinking": text}]), tool_use(text, {text: text})),
        *(tool_result(text), {"role": text, "content": "x", "more": text}, {text: [text]}, user([image("", text)])),
    ]


def exported(db, format, id="chat", **options):
    """The text, and the report."""
    report = formats.export_session(db, id, file := io.BytesIO(), format=format, **options)
    return file.getvalue().decode(), report


class Page(HTMLParser):
    """The elements and the text of some HTML."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html.partition("<body>")[2] or html)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.elements if tag == wanted]
