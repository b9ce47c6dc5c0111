"""Reads a JSON list of messages, and writes the texts that GMime finds in each. Run by the system's Python."""

import json
import sys

import gi

gi.require_version("GMime", "3.0")
from gi.repository import GMime  # noqa: E402


def texts_in(entity):
    if isinstance(entity, GMime.Multipart):
        return [text for index in range(entity.get_count()) for text in texts_in(entity.get_part(index))]
    if isinstance(entity, GMime.MessagePart) and entity.get_message():
        return texts_in(entity.get_message().get_mime_part())
    if isinstance(entity, GMime.TextPart) and entity.get_content():
        try:
            return [entity.get_text() or ""]
        except UnicodeDecodeError:
            return []
    return []


def read(content):
    message = GMime.Parser.new_with_stream(GMime.StreamMem.new_with_buffer(content)).construct_message(None)
    return [message.get_subject() or "", *texts_in(message.get_mime_part())] if message else [""]


GMime.init()
json.dump([read(text.encode("latin-1")) for text in json.load(sys.stdin)], sys.stdout)
