"""Claude Code's lines with usage."""

from tests.support.transcripts import claude_id, write_lines


def numbers(row):
    return row.calls, row.input, row.cache_read, row.cache_write, row.output, row.reasoning


def reply(number, *, output=50, model="claude-sonnet-4-5", time="2026-03-02T09:00:00.000Z", **more):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 30, **more}
    message = {
        "id": f"msg_{number}",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": "Yes."}],
    }
    message["usage"] = usage | {"output_tokens": output}
    return {"type": "assistant", "requestId": f"req_{number}", "timestamp": time, "message": message}


def transcript(folder, letter, replies, directory="/src/garden"):
    asked = {"type": "user", "timestamp": "2026-03-01T09:00:00.000Z", "message": {"role": "user", "content": "Well?"}}
    lines = [
        {
            **line,
            "uuid": f"u{n}",
            "parentUuid": f"u{n - 1}" if n else None,
            "sessionId": claude_id(letter),
            "cwd": directory,
        }
        for n, line in enumerate([asked, *replies])
    ]
    write_lines(file := folder / f"{claude_id(letter)}.jsonl", lines)
    return file
