"""Messages as confluent-kafka's serializers write them, and its deserializers as the judge of ours."""

import functools
import importlib
import json
import sys
import tempfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from shop import START_MILLIS
from subjects import compile_protos

PROTOS = Path(__file__).parent / "protos"
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}

ADDRESS = {"type": "record", "name": "Address", "namespace": "geo", "fields": [{"name": "city", "type": "string"}]}
ORDER_FIELDS = {
    "id": "long",
    "note": ["null", "string"],
    "status": {"type": "enum", "name": "Status", "symbols": ["NEW", "PAID"]},
    "address": "geo.Address",
    "earlier": {"type": "array", "items": "geo.Address"},
    "labels": {"type": "map", "values": "int"},
    "at": {"type": "long", "logicalType": "timestamp-micros"},
    "day": {"type": "int", "logicalType": "date"},
    "opens": {"type": "int", "logicalType": "time-millis"},
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2},
    "tax": {"type": "fixed", "name": "Tax", "size": 5, "logicalType": "decimal", "precision": 9, "scale": 3},
    "seal": {"type": "fixed", "name": "Seal", "size": 2},
    "either": ["null", "long", "string"],
    "weight": "float",
}
ORDER = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": name, "type": kind} for name, kind in ORDER_FIELDS.items()],
}


def avro_order(number):
    return {
        "id": number * (-1) ** number,
        "note": [None, "", "é\n"][number % 3],
        "status": ["NEW", "PAID"][number % 2],
        "address": {"city": f"c{number}"},
        "earlier": [{"city": "x"}] * (number % 3),
        "labels": {f"l{label}": label for label in range(number % 3)},
        "at": datetime(2026, 1, 1, 0, 0, 0, number % 1000, UTC),
        "day": date(1960 + number % 100, 1, 2),
        "opens": time(9, 30, 0, 1000 * (number % 1000)),
        "price": Decimal(number * 37 - 500).scaleb(-2),
        "tax": Decimal(-number).scaleb(-3),
        "seal": bytes([number % 256, 255]),
        "either": [None, number, str(number)][number % 3],
        "weight": number / 4,
    }


def avro_serializer(registry, **settings):
    client = registry.client()
    client.register_schema("address", Schema(json.dumps(ADDRESS), "AVRO"))
    schema = Schema(json.dumps(ORDER), "AVRO", [SchemaReference("geo.Address", "address", 1)])
    return AvroSerializer(client, schema, conf=BY_TOPIC | settings)


@functools.cache
def messages():
    """The module that protoc makes of shop/order.proto."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ["shop/common.proto", "shop/order.proto"]:
            compile_protos(PROTOS, name, f"--python_out={folder}")
        # The generated code imports the package `shop`, which is also a module of these tests.
        own = sys.modules["shop"]
        own.__path__ = [f"{folder}/shop"]
        try:
            return importlib.import_module("shop.order_pb2")
        finally:
            del own.__path__


def proto_order(number):
    order = messages().Order(id=-number, status=number % 3, seal=bytes([number % 256]), total=number / 3, weight=0.1)
    if number % 2:
        order.note, order.gift, order.address.floor = "", True, -number
        order.at.FromNanoseconds(START_MILLIS * 10**6 + number * 1000)
        order.lines.add(item="é", sizes=[0, 2**32 - 1])
        order.labels.update({2: "b", -1: ""})
        order.voucher = 2**64 - 1
        order.category.parent.name = "top"
    elif number:
        order.card = ""
    return order


def proto_serializer(registry, kind=None, **settings):
    return ProtobufSerializer(kind or messages().Order, registry.client(), BY_TOPIC | settings)


def framed(topic, serialize, values):
    """Records with these values, where None is a tombstone."""
    records = []
    for number, value in enumerate(values):
        headers = []
        serialized = serialize(value, SerializationContext(topic, MessageField.VALUE, headers))
        records.append((f"k{number}".encode(), serialized, headers, START_MILLIS + number))
    return records


def judged(topic, records, deserialize, part=1):
    field = [MessageField.KEY, MessageField.VALUE][part]
    return [deserialize(record[part], SerializationContext(topic, field, record[2])) for record in records]


def avro_judge(registry):
    return AvroDeserializer(registry.client(), conf=BY_TOPIC)


def proto_judge(registry):
    return ProtobufDeserializer(messages().Order, BY_TOPIC, registry.client())
