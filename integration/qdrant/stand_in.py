"""Qdrant's HTTP and gRPC interfaces in front of qdrant-client's local mode, with the rules that a server adds.

This is no Qdrant server. It shows that vecpress's requests survive both wire formats and keep to strict mode, as
Qdrant 1.19's source defines it, and to the limit on a request's size.
"""

import json
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import grpc
from pydantic import TypeAdapter
from pydantic_core import to_json
from qdrant_client import QdrantClient, models
from qdrant_client import grpc as messages
from qdrant_client.conversions.conversion import GrpcToRest, RestToGrpc

CLOUD = {"enabled": True, "unindexed_filtering_retrieve": False, "unindexed_filtering_update": False}
READS = ("GET", "POST points", "POST points/scroll", "POST points/count", "POST points/query/batch")
OPERATIONS = {  # each is the same as a batch of one
    "PUT points": "upsert",
    "POST points/delete": "delete",
    "POST points/payload": "set_payload",
    "PUT points/payload": "overwrite_payload",
    "POST points/payload/delete": "delete_payload",
    "POST points/payload/clear": "clear_payload",
    "PUT points/vectors": "update_vectors",
    "POST points/vectors/delete": "delete_vectors",
}
DONE = {"operation_id": 0, "status": "completed"}


class StandIn:
    """`requests` lists the HTTP ones as (route, collection, body). `before` may answer one with (status, headers)."""

    def __init__(self):
        self.client, self.requests, self.before = QdrantClient(":memory:"), [], lambda route, body: None
        self.settings, self.indexes, self.statuses = defaultdict(dict), defaultdict(dict), []
        self.snapshots, self.max_body, self.lock = {}, 32 * 2**20, threading.RLock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"stand_in": self}))
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self._grpc = grpc.server(ThreadPoolExecutor(1), options=[("grpc.max_receive_message_length", -1)])
        messages.add_CollectionsServicer_to_server(_Collections(self.client), self._grpc)
        messages.add_PointsServicer_to_server(_Points(self.client), self._grpc)
        self.grpc_port = self._grpc.add_insecure_port("127.0.0.1:0")

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()
        self._grpc.start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._grpc.stop(None).wait()

    def connect(self, kind=QdrantClient, **options):
        return kind(self.url, grpc_port=self.grpc_port, check_compatibility=False, **options)

    def bodies(self, route, name="docs"):
        return [body for each, collection, body in self.requests if (each, collection) == (route, name)]

    def answer(self, route, name, body):
        client = self.client
        if route in OPERATIONS:
            return self.answer("POST points/batch", name, {"operations": [{OPERATIONS[route]: body}]})[0]
        if route == "POST points/query":
            return self.answer("POST points/query/batch", name, {"searches": [{"limit": 10, **body}]})[0]
        self._check_strict_mode(route, name, body)
        match route.split("/")[0] if "vectors/" in route or "index/" in route else route, name:
            case "GET", None:
                return client.get_collections()
            case "POST", "aliases":
                return client.update_collection_aliases(models.ChangeAliasesOperation(**body).actions)
            case "GET exists", _:
                return {"exists": client.collection_exists(name)}
            case "GET", _:
                return self._info(name)
            case "PUT", _:
                asked = models.CreateCollection(**body)
                client.create_collection(name, asked.vectors, asked.sparse_vectors, metadata=asked.metadata)
                self.settings[name], self.indexes[name] = body, {}
            case "PATCH", _:
                asked = models.UpdateCollection(**body)
                client.update_collection(name, vectors_config=asked.vectors, metadata=asked.metadata)
                self.settings[name] |= {key: body[key] for key in body.keys() & {"strict_mode_config"}}
            case "DELETE", _:
                return client.delete_collection(name)
            case "PUT index", _:
                schema = models.CreateFieldIndex(**body) and body["field_schema"]
                self.indexes[name][body["field_name"]] = schema if isinstance(schema, dict) else {"type": schema}
                return DONE
            case "PUT vectors", _:
                config = TypeAdapter(models.VectorNameConfig).validate_python(body)
                return client.create_vector_name(name, route.partition("/")[2], config)
            case "DELETE vectors", _:
                return client.delete_vector_name(name, route.partition("/")[2])
            case "POST snapshots", _:
                self.snapshots[name] = QdrantClient(":memory:")
                client.migrate(self.snapshots[name], [name])
                return {"name": name, "size": 0}
            case "POST points/batch", _:
                return client.batch_update_points(name, models.UpdateOperations(**body).operations)
            case "POST points", _:
                asked = models.PointRequest(**body)
                return client.retrieve(name, asked.ids, asked.with_payload, asked.with_vector)
            case "POST points/count", _:
                return client.count(name, models.CountRequest(**body).filter)
            case "POST points/query/batch", _:
                return client.query_batch_points(name, models.QueryRequestBatch(**body).searches)
            case "POST points/query/groups", _:
                asked = dict(models.QueryGroupsRequest(**body))
                asked = {
                    key: asked[key] for key in ("group_by", "query", "using", "limit", "group_size", "with_payload")
                }
                return client.query_points_groups(name, **asked, with_vectors=body["with_vector"])
            case "POST points/scroll", _:
                page = models.ScrollRequest(**body)
                found = client.scroll(
                    name, page.filter, page.limit, page.order_by, page.offset, page.with_payload, page.with_vector
                )
                return {"points": found[0], "next_page_offset": found[1]}
            case _:
                raise NotImplementedError(route)
        return True

    def _info(self, name):
        info, settings = self.client.get_collection(name).model_dump(mode="json"), self.settings[name]
        info["status"] = self.statuses.pop(0) if self.statuses else "green"
        info["config"]["params"] |= {
            key: settings[key] for key in settings.keys() & {"shard_number", "replication_factor"}
        }
        info["config"]["hnsw_config"] |= settings.get("hnsw_config", {})
        info["config"]["optimizer_config"] |= {"indexing_threshold": 10_000} | settings.get("optimizers_config", {})
        info["config"]["strict_mode_config"] = settings.get("strict_mode_config")
        info["payload_schema"] = {
            path: {"data_type": schema["type"], "params": schema if len(schema) > 1 else None, "points": 0}
            for path, schema in self.indexes[name].items()
        }
        return info

    def _check_strict_mode(self, route, name, body):
        rules = self.settings.get(name, {}).get("strict_mode_config") or {}
        if not rules.get("enabled") or not route.startswith("POST points"):
            return
        parts = body.get("searches") or [each for one in body.get("operations", ()) for each in one.values()] or [body]
        amounts = [("search_max_batchsize", len(body.get("searches", ())))]
        for part in parts:
            tests = list(_tests(part.get("filter") or {}))
            sizes = [len(test.get("has_id") or test.get("match", {}).get("any", ())) for test in tests]
            amounts += [
                ("max_query_limit", part.get("limit", 0)),
                ("upsert_max_batchsize", sum(isinstance(point, dict) for point in part.get("points") or ())),
                ("search_max_hnsw_ef", (part.get("params") or {}).get("hnsw_ef") or 0),
                ("filter_max_conditions", len(tests)),
                ("condition_max_size", max(sizes, default=0)),
            ]
            if rules.get("search_allow_exact") is False and (part.get("params") or part).get("exact"):
                raise ValueError("Exact search disabled!")
            if rules.get(f"unindexed_filtering_{'update' if 'operations' in body else 'retrieve'}") is False:
                for path, kinds in map(_needed_index, tests):
                    if path and self.indexes[name].get(path, {}).get("type") not in kinds:
                        raise ValueError(f'Index required but not found for "{path}" of one of the types {kinds}')
        for rule, amount in amounts:
            if amount > (rules.get(rule) or amount):
                raise ValueError(f"Limit exceeded {amount} > {rules[rule]} for {rule}")


def _tests(condition):
    joined = [condition[key] for key in ("must", "should", "must_not") if condition.get(key) is not None]
    for parts in joined:
        for part in parts if isinstance(parts, list) else [parts]:
            yield from _tests(part)
    if condition and not joined:
        yield condition


def _needed_index(test):
    if bounds := test.get("range"):
        return test["key"], ["datetime"] if str in map(type, bounds.values()) else ["integer", "float"]
    if match := test.get("match"):
        value = match["any"][0] if "any" in match else match["value"]
        return test["key"], [{str: "keyword", int: "integer", bool: "bool"}[type(value)]]
    return (test.get("is_empty") or test.get("is_null") or test).get("key"), list(models.PayloadSchemaType)


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        server, (name, *rest) = self.stand_in, unquote(urlsplit(self.path).path).split("/")[2:] or [None]
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route, body = f"{self.command} {'/'.join(rest)}".strip(), json.loads(data or "{}")
        server.requests.append((route, name, body))
        status, headers = server.before(route, body) or (400 if len(data) > server.max_body else 200, {})
        reply = {"status": {"error": f"refused for the key {self.headers['api-key']}"}}
        try:
            with server.lock:
                reply = (
                    {"result": server.answer(route, name, body), "status": "ok", "time": 0} if status == 200 else reply
                )
        except (KeyError, ValueError) as error:
            is_missing = isinstance(error, KeyError) or "not found" in str(error).replace("required but not found", "")
            status, reply = 404 if is_missing else 400, {"status": {"error": str(error)}}
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(to_json(reply))

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass


class _Collections(messages.CollectionsServicer):
    def __init__(self, client):
        self.client = client

    def CollectionExists(self, request, _):
        return messages.CollectionExistsResponse(
            result={"exists": self.client.collection_exists(request.collection_name)}
        )

    def Get(self, request, _):
        info = self.client.get_collection(request.collection_name)
        return messages.GetCollectionInfoResponse(result=RestToGrpc.convert_collection_info(info))

    def Create(self, request, _):
        vectors = GrpcToRest.convert_vectors_config(request.vectors_config)
        self.client.create_collection(
            request.collection_name, vectors, metadata=GrpcToRest.convert_payload(request.metadata)
        )
        return messages.CollectionOperationResponse(result=True)

    def Update(self, request, _):
        self.client.update_collection(request.collection_name, metadata=GrpcToRest.convert_payload(request.metadata))
        return messages.CollectionOperationResponse(result=True)


class _Points(messages.PointsServicer):
    def __init__(self, client):
        self.client = client

    def Upsert(self, request, _):
        points = list(map(GrpcToRest.convert_point_struct, request.points))
        condition = GrpcToRest.convert_filter(request.update_filter) if request.HasField("update_filter") else None
        mode = GrpcToRest.convert_update_mode(request.update_mode) if request.HasField("update_mode") else None
        result = self.client.upsert(request.collection_name, points, update_filter=condition, update_mode=mode)
        return messages.PointsOperationResponse(result=RestToGrpc.convert_update_result(result))

    def CreateFieldIndex(self, request, _):
        return messages.PointsOperationResponse(result={"status": messages.Completed})

    def Delete(self, request, _):
        result = self.client.delete(request.collection_name, GrpcToRest.convert_points_selector(request.points))
        return messages.PointsOperationResponse(result=RestToGrpc.convert_update_result(result))

    def Get(self, request, _):
        ids = list(map(GrpcToRest.convert_point_id, request.ids))
        points = self.client.retrieve(request.collection_name, ids, True, _vectors(request))
        return messages.GetResponse(result=map(RestToGrpc.convert_record, points))

    def Count(self, request, _):
        return messages.CountResponse(
            result={"count": self.client.count(request.collection_name, _filter(request)).count}
        )

    def Scroll(self, request, _):
        offset = GrpcToRest.convert_point_id(request.offset) if request.HasField("offset") else None
        name = request.collection_name
        points, offset = self.client.scroll(
            name, _filter(request), request.limit, None, offset, True, _vectors(request)
        )
        following = None if offset is None else RestToGrpc.convert_extended_point_id(offset)
        return messages.ScrollResponse(result=map(RestToGrpc.convert_record, points), next_page_offset=following)

    def QueryBatch(self, request, _):
        queries = list(map(GrpcToRest.convert_query_points, request.query_points))
        answers = self.client.query_batch_points(request.collection_name, queries)
        return messages.QueryBatchResponse(
            result=[{"result": list(map(RestToGrpc.convert_scored_point, answer.points))} for answer in answers]
        )


def _filter(request):
    return GrpcToRest.convert_filter(request.filter) if request.HasField("filter") else None


def _vectors(request):
    return GrpcToRest.convert_with_vectors_selector(request.with_vectors)
