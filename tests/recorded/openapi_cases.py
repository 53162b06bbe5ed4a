"""What the OpenAPI document says of each operation, apart from prose, names and order."""

import json

from serving import Server

PROSE = {"title", "description", "summary", "example", "examples"}


def cases():
    with Server() as server:
        document = server.send("GET /openapi.json")["body"]

    def substance(node, are_names=False):
        if isinstance(node, list):
            return sorted((substance(item) for item in node), key=json.dumps)
        if not isinstance(node, dict):
            return int(node) if isinstance(node, float) and node.is_integer() else node
        node = dict(node)
        if reference := node.pop("$ref", None):
            node = document["components"]["schemas"][reference.rpartition("/")[2]] | node
        if are_names:
            return {name: substance(node[name]) for name in sorted(node)}
        kept = {n: substance(node[n], n == "properties") for n in sorted(node.keys() - PROSE)}
        for name in kept.keys() & {"required", "enum"}:
            if isinstance(kept[name], list):
                kept[name] = " ".join(map(json.dumps, kept[name]))
        return kept

    yield "security", substance(document.get("security"))
    yield "security schemes", substance(document["components"].get("securitySchemes"))
    for path, operations in sorted(document["paths"].items()):
        for method, operation in sorted(operations.items()):
            listed = operation.get("parameters", ())
            parameters = {f"{each['in']} {each['name']}": each for each in listed}
            yield f"{method.upper()} {path}", substance(operation | {"parameters": parameters})
