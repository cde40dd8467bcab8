"""Qdrant's HTTP and gRPC interfaces in front of qdrant-client's local mode.

This is no Qdrant server. It shows that vecpress's requests survive both wire formats, and what they hold.
"""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import grpc
from pydantic_core import to_json
from qdrant_client import QdrantClient, models
from qdrant_client import grpc as messages
from qdrant_client.conversions.conversion import GrpcToRest, RestToGrpc

MAX_BODY = 32 * 2**20


class WireServer:
    """`requests` lists the HTTP ones as (route, body). A route in `refused` gets a 403 that quotes the API key."""

    def __init__(self):
        self.client, self.requests, self.refused = QdrantClient(":memory:"), [], set()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"wire": self}))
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

    def answer(self, route, name, body):
        client = self.client
        match route:
            case "GET exists":
                return {"exists": client.collection_exists(name)}
            case "GET ":
                return client.get_collection(name)
            case "PUT ":
                request = models.CreateCollection(**body)
                return client.create_collection(name, request.vectors, metadata=request.metadata)
            case "PATCH ":
                return client.update_collection(name, metadata=models.UpdateCollection(**body).metadata)
            case "DELETE ":
                return client.delete_collection(name)
            case "PUT index":
                models.CreateFieldIndex(**body)
                return {"status": "completed"}
            case "PUT points":
                return client.upsert(name, models.PointsList(**body).points)
            case "POST points":
                return client.retrieve(name, body["ids"], body["with_payload"], body["with_vector"])
            case "POST points/delete":
                return client.delete(name, models.PointIdsList(**body))
            case "POST points/count":
                return client.count(name, models.CountRequest(**body).filter)
            case "POST points/query/batch":
                return client.query_batch_points(name, models.QueryRequestBatch(**body).searches)
            case "POST points/scroll":
                page = models.ScrollRequest(**body)
                points, offset = client.scroll(name, page.filter, page.limit, None, page.offset, True, page.with_vector)
                return {"points": points, "next_page_offset": offset}


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        _, _, name, *rest = urlsplit(self.path).path.split("/")
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route, body = f"{self.command} {'/'.join(rest)}", json.loads(data or "{}")
        self.wire.requests.append((route, body))
        if route in self.wire.refused or len(data) > MAX_BODY:
            status, reply = 403, {"status": {"error": f"refused for the key {self.headers['api-key']}"}}
        else:
            status, reply = 200, {"result": self.wire.answer(route, name, body), "status": "ok", "time": 0}
        self.send_response(status)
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
        result = self.client.upsert(request.collection_name, list(map(GrpcToRest.convert_point_struct, request.points)))
        return messages.PointsOperationResponse(result=RestToGrpc.convert_update_result(result))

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
