"""Checks the OCSF events on standard input, and prints what is wrong with them."""

import functools
import json
import sys

from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema


@functools.cache
def validator(version, class_uid, profiles):
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=version))
    name = schema.lookup_class_name_from_uid(class_uid=class_uid)
    return Draft202012Validator(schema.get_class_schema(class_name=name, profiles=list(profiles)))


count = 0
for count, line in enumerate(sys.stdin, 1):
    event = json.loads(line)
    metadata = event["metadata"]
    for error in validator(metadata["version"], event["class_uid"], tuple(metadata["profiles"])).iter_errors(event):
        print(f"{count} ({event['unmapped']['event']}): {error.json_path}: {error.message[-200:]}")
print(count, "checked")
