import json

import pytest

from graphwright.uploads.inbox import MalformedEventError, created_uris

KEY = "models/a b+c=é/saved_model.pb"
ENCODED = "models/a+b%2Bc%3D%C3%A9/saved_model.pb"


def records(name, *keys):
    places = ({"bucket": {"name": "ml"}, "object": {"key": key}} for key in keys)
    return {"Records": [{"eventName": name, "s3": place} for place in places]}


def through_sns(message):
    return {"Type": "Notification", "Message": json.dumps(message)}


def event_bridge(kind, key):
    return {"detail-type": kind, "detail": {"bucket": {"name": "ml"}, "object": {"key": key}}}


@pytest.mark.parametrize(
    ("message", "keys"),
    [
        (records("ObjectCreated:Put", ENCODED, "b.pb"), [KEY, "b.pb"]),
        (through_sns(records("ObjectCreated:CompleteMultipartUpload", ENCODED)), [KEY]),
        (records("s3:ObjectCreated:Copy", ENCODED.replace("/", "%2F")) | {"Key": "ml/x"}, [KEY]),
        (event_bridge("Object Created", KEY), [KEY, KEY.replace("+", " ")]),
        (event_bridge("Object Created", ENCODED), [KEY, ENCODED]),
        (through_sns(event_bridge("Object Created", "b.pb")), ["b.pb"]),
        ({"Service": "Amazon S3", "Event": "s3:TestEvent"}, []),
        (through_sns({"Event": "s3:TestEvent"}), []),
        (records("ObjectRemoved:Delete", "b.pb"), []),
        (event_bridge("Object Deleted", "b.pb"), []),
    ],
)
def test_each_envelope_gives_the_keys_that_were_created(message, keys):
    assert created_uris(json.dumps(message)) == {f"s3://ml/{key}" for key in keys}


@pytest.mark.parametrize(
    "body",
    [
        *("", "text", "null", "3", "[]", "{}", '"Message"', '{"Message": "text"}'),
        *('{"Records": [{}]}', '{"Records": 1}', '{"Records": ""}', '{"detail-type": "Other"}'),
        json.dumps(records("ObjectCreated:Put", None)),
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_anything_else_is_malformed(body):
    with pytest.raises(MalformedEventError):
        created_uris(body)
