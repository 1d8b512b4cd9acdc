"""Workbench instances (notebooks v2), whose changes are operations that finish on the first poll."""

import copy

from google.cloud.notebooks_v2 import Instance

from tests.fakes.replies import Refusal, as_dict
from tests.fakes.vertex_rules import need


class FakeWorkbench:
    def __init__(self):
        self.instances, self.changes = {}, []
        self.failing = lambda verb, instance: None  # the message with which an operation should fail
        self._operations, self._by_request = {}, {}

    def route(self, method, name, query, body):
        if "/operations/" in name:
            return self._operations[name]
        if query.get("requestId") in self._by_request:
            return {"name": self._by_request[query["requestId"]]}
        if name.endswith("/instances") and method == "GET":
            return {"instances": [instance for key, instance in self.instances.items() if key.startswith(name)]}
        name, _, verb = name.partition(":")
        verb = verb or {"POST": "create", "PATCH": "update", "DELETE": "delete", "GET": "get"}[method]
        name = f"{name}/{query['instanceId']}" if verb == "create" else name
        if (name in self.instances) == (verb == "create"):
            raise Refusal(*((409, "The instance exists.") if verb == "create" else (404, "No such instance.")))
        if verb == "get":
            return self.instances[name]
        instance = copy.deepcopy(self.instances.get(name))
        if verb == "create":
            instance = as_dict(Instance.from_json(body)) | {"name": name, "state": "ACTIVE", "proxyUri": "lab.example"}
            need("startup-script" not in instance["gceSetup"].get("metadata", {}), "That metadata key is protected.")
        elif verb == "update":
            need(instance["state"] == "STOPPED", "Stop the instance first.")
            sent = as_dict(Instance.from_json(body))["gceSetup"]
            for field in (path.removeprefix("gceSetup.") for path in query["updateMask"].split(",")):
                instance["gceSetup"].pop(field, None)
                instance["gceSetup"] |= {field: sent[field]} if sent.get(field) else {}
        elif verb != "delete":
            instance["state"] = "ACTIVE" if verb == "start" else "STOPPED"
        operation = f"{name.partition('/instances')[0]}/operations/{len(self._operations)}"
        self._operations[operation] = {"name": operation, "done": True}
        self.changes.append(verb)
        if message := self.failing(verb, instance):
            self._operations[operation]["error"] = {"code": 8, "message": message}
        elif verb == "delete":
            del self.instances[name]
        else:
            self.instances[name] = instance
        if "requestId" in query:
            self._by_request[query["requestId"]] = operation
        return {"name": operation}
