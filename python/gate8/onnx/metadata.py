"""What an ONNX file says besides its graph, kept in a graph's metadata from reading to writing."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

import onnx

from gate8.errors import Error
from gate8.graph import SOURCE_NOTE

STATE_NOTE = "gate8.state"
INITIAL_STATE_NOTE = "gate8.initial_state"


@dataclass(frozen=True)
class SourceNote:
    """The fields of a `ModelProto` that runtimes show, and the types that gate8 has widened."""

    doc_string: str = ""
    domain: str = ""
    model_version: int = 0
    element_types: dict[str, int] = field(default_factory=dict)  # by the name of a port

    @staticmethod
    def within(metadata: Mapping[str, str]) -> "SourceNote":
        """The note in a graph's metadata; an empty one if there is none."""
        try:
            note = SourceNote(**json.loads(metadata.get(SOURCE_NOTE, "{}")))
            note.describe(onnx.ModelProto())
            for element_type in note.element_types.values():
                onnx.helper.tensor_dtype_to_np_dtype(element_type)
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
            raise Error(f"the model's metadata {SOURCE_NOTE} is malformed") from None
        return note

    def describe(self, proto: onnx.ModelProto) -> None:
        """Sets those of its fields that are not empty."""
        for name in ("doc_string", "domain", "model_version"):
            if value := getattr(self, name):
                setattr(proto, name, value)


def read_metadata(proto: onnx.ModelProto, element_types: dict[str, int]) -> dict[str, str]:
    """The file's own entries, and a `SourceNote` if there is anything to note."""
    metadata = {_text(entry.key): _text(entry.value) for entry in proto.metadata_props}
    metadata.pop(SOURCE_NOTE, None)
    note = SourceNote(
        _text(proto.doc_string), _text(proto.domain), proto.model_version, element_types
    )
    if note != SourceNote():
        metadata[SOURCE_NOTE] = json.dumps(asdict(note))
    return metadata


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes in place of a string that is not UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value
