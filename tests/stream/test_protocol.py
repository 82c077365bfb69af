"""The published protocol says what the types do. After changing a type, run this file to rewrite the schema."""

import json
import re
from pathlib import Path

import jsonschema
import msgspec

from cogstream.stream import messages
from cogstream.stream.messages import Embeddings, Image, Message, Pooled, decode, encode

DOCS = Path(__file__).parents[2] / "docs"


def schema():
    """msgspec's schema, made to describe what is sent: no binary frame, and every field but an unset one."""
    made = msgspec.json.schema(Message)
    for name, definition in made["$defs"].items():
        unset = [
            field.name for field in msgspec.structs.fields(getattr(messages, name)) if field.default is msgspec.UNSET
        ]
        definition["properties"].pop("frame", None)
        definition["required"] = [field for field in definition["properties"] if field not in unset]
        for field in definition["properties"].values():
            field.pop("default", None)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A cogstream message", **made}


def test_the_schema_file_is_that_of_the_types():
    assert json.loads((DOCS / "protocol.schema.json").read_text()) == schema(), f"run: python {__file__}"


def test_what_is_sent_passes_the_schema_and_comes_back_equal():
    from wire import answer, drop, status

    validator = jsonschema.Draft202012Validator(json.loads((DOCS / "protocol.schema.json").read_text()))
    for message in [
        answer(),
        answer(pooled=Pooled(2, answer().top, ["cat"], [])),
        drop(),
        status(),
        Embeddings(trial=1, modalities=["image"], dim=1, frame=b"\0\0\0\0"),
        Image(trial=1, marker=None, repetitions=1, width=1, height=1, latency_ms=1.0, frame=b"jpeg"),
    ]:
        frames = encode(message)
        sent = json.loads(frames[1])
        validator.validate(sent)
        assert decode(frames) == message
        assert frames[0].decode() == sent["topic"]
        del sent["seq"]
        assert not validator.is_valid(sent)


def test_the_manual_names_every_field():
    named = set(re.findall(r"`(\w+)`", (DOCS / "protocol.md").read_text("utf-8")))
    assert {field for definition in schema()["$defs"].values() for field in definition["properties"]} <= named


def test_the_manuals_example_is_a_message():
    (example,) = re.findall(r"```json\n(.+?)```", (DOCS / "protocol.md").read_text(), flags=re.DOTALL)
    jsonschema.validate(json.loads(example), schema())


if __name__ == "__main__":
    (DOCS / "protocol.schema.json").write_text(json.dumps(schema(), indent=2) + "\n")
