"""Our model_config.proto against the descriptors that tritonclient ships."""

import subprocess

from google.protobuf import descriptor_pb2
from stock import DEPS
from tritonclient.grpc import model_config_pb2

from harness.product import ROOT


def facts(scope, messages, enums):
    """All that the wire, the text format and JSON depend on."""
    for enum in enums:
        yield from ((scope, enum.name, value.name, value.number) for value in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        yield (name,)
        for field in message.field:
            group = (
                message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else ""
            )
            yield name, field.name, field.number, field.label, field.type, field.type_name, group
        yield from facts(name, message.nested_type, message.enum_type)


def test_every_message_field_and_value_is_the_same(tmp_path):
    compiled = tmp_path / "ours.bin"
    protoc = [DEPS / "build/bin/protoc", "model_config.proto", f"-o{compiled}"]
    subprocess.run(protoc, cwd=ROOT / "src/repository/proto", check=True)
    ours = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file[0]
    theirs = descriptor_pb2.FileDescriptorProto.FromString(
        model_config_pb2.DESCRIPTOR.serialized_pb
    )
    found, expected = (set(facts(f.package, f.message_type, f.enum_type)) for f in (ours, theirs))
    assert found == expected and len(found) > 200
