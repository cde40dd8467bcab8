"""What a Qdrant collection takes in RAM and on disk."""

from vecpress.codecs.routes import Route

BYTES_A_NUMBER = {"float32": 4, "float16": 2, "uint8": 1}
TAG_BYTES = 3


def route_datatype(route: Route) -> str:
    if route.bounded:
        return "uint8"
    return "float16" if route.codec.metric == "cosine" else "float32"  # other metrics' vectors have any length


def tagged_size(code_size: int) -> int:
    """The bytes behind a payload's code. They are a multiple of three, so that many codes decode as one text."""
    return TAG_BYTES + -(-code_size // 3) * 3
