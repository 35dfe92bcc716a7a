"""The API as the monitor's tables have it, and as docs/openapi.yaml does."""

import functools
import json
import subprocess

import yaml

from . import BUILD, ROOT

METHODS = ("get", "put", "patch", "delete")


@functools.cache
def tables():
    return json.loads(subprocess.check_output([BUILD / "tests/print-routes"]))


@functools.cache
def openapi():
    return yaml.load((ROOT / "docs/openapi.yaml").read_text(), yaml.CSafeLoader)


def inline(node):
    """A copy with each reference replaced by what it points to."""
    if isinstance(node, list):
        return list(map(inline, node))
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return inline(functools.reduce(dict.__getitem__, node["$ref"].split("/")[1:], openapi()))
    return {key: inline(value) for key, value in node.items()}


@functools.cache
def operations():
    paths = inline(openapi()["paths"])
    return {
        f"{method.upper()} {path}": item[method]
        for path, item in paths.items()
        for method in METHODS
        if method in item
    }


def schema_in(message):
    """Of a request's body or of a response, either of which may be missing."""
    return message["content"]["application/json"]["schema"] if message else None
