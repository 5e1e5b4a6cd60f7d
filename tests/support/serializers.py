"""Messages as confluent-kafka's own serializers write them."""

import json
import subprocess
import sys
from functools import partial

from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet

_CONTEXT = SerializationContext("ads", MessageField.VALUE)


def record(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": kind} for key, kind in fields.items()],
    }


def avro_writer(client, schema, referred=()):
    references = []
    for one in referred:
        client.register_schema(one["name"], Schema(json.dumps(one), "AVRO"))
        references.append(SchemaReference(one["name"], one["name"], 1))
    return partial(AvroSerializer(client, Schema(json.dumps(schema), "AVRO", references)), ctx=_CONTEXT)


def json_writer(client):
    return partial(JSONSerializer(json.dumps({"title": "Ad", "type": "object"}), client), ctx=_CONTEXT)


def protobuf_writer(client, message_class):
    return partial(ProtobufSerializer(message_class, client), ctx=_CONTEXT)


def protobuf_classes(directory, sources):
    """Writes the .proto files, and returns a function from a type's full name to its class."""
    for name, text in sources.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    protoc = [
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        "-I.",
        "--include_imports",
        "--descriptor_set_out=set",
    ]
    subprocess.run([*protoc, *sources], cwd=directory, check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in FileDescriptorSet.FromString((directory / "set").read_bytes()).file:
        pool.Add(file)
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
