"""A codec inside a torch graph. The values are the real codec's, and the gradient passes straight through."""

import numpy as np

from vecpress.arrays import Floats
from vecpress.codecs import Codec
from vecpress.codecs.clark import ClarkHash
from vecpress.codecs.scalar import Binary, ScalarCodec
from vecpress.extras import requires_extra

with requires_extra("train"):
    import torch as torch  # the other modules take it from here, so that its absence is explained once
    from torch.nn.functional import normalize

TEMPERATURE = 0.05  # of the ranking losses, for unit vectors that spread evenly around the origin
SIGN_SLOPE = 1.3  # at the threshold; over normally distributed components the mean slope is then about 0.8


def as_array(tensor: torch.Tensor) -> Floats:
    """Take a tensor's values out of the graph.

    Args:
        tensor: A tensor on any device.

    Returns:
        A float32 array of the same shape, which may share the tensor's memory.
    """
    return np.asarray(tensor.detach().float().cpu().numpy())


def with_values(values: Floats, gradient_of: torch.Tensor) -> torch.Tensor:
    """Join one array's values and another's gradient.

    Args:
        values: What the forward pass sees, float32.
        gradient_of: What the backward pass sees, of the same shape.

    Returns:
        A tensor that equals `values` exactly.
    """
    return torch.tensor(values, device=gradient_of.device) + (gradient_of - gradient_of.detach())


def quantize(codec: Codec, vectors: torch.Tensor, fading: bool = False) -> torch.Tensor:
    """Encode and decode vectors, with the gradient that they would have without rounding.

    Args:
        codec: A codec that is ready to encode.
        vectors: Float32 [n, dim].
        fading: Whether a sign gets the gradient of tanh. That fades for components far from the threshold, so
            training works on the signs that it can flip.

    Returns:
        `codec.decode(codec.encode(vectors))`, float32 [n, dim].
    """
    smooth = normalize(vectors) if codec.metric == "cosine" else vectors
    if isinstance(codec, ClarkHash):
        projection = torch.tensor(codec.projection, device=vectors.device)
        smooth = smooth @ projection @ projection.T / codec.m
    elif fading and isinstance(codec, Binary):
        offsets = smooth - torch.tensor(codec.origin, device=vectors.device)
        spread = offsets.detach().square().mean().sqrt().clamp(min=1e-12)
        smooth = SIGN_SLOPE * spread * torch.tanh(offsets / spread)
    return with_values(codec.decode(codec.encode(as_array(vectors))), smooth)


def quantized_scores(
    codec: Codec, queries: torch.Tensor, documents: torch.Tensor, fading: bool = False
) -> torch.Tensor:
    """Score queries against the codes of documents, with a gradient for both.

    Args:
        codec: A codec that is ready to encode.
        queries: Float32 [q, dim].
        documents: Float32 [n, dim].
        fading: See `quantize`.

    Returns:
        The codec's scores, less its constant correction for shrinkage under cosine, float32 [q, n].
    """
    if isinstance(codec, ScalarCodec) and codec.quantizes_queries:
        queries = quantize(codec, queries, fading)
    decoded, is_sketch = quantize(codec, documents, fading), isinstance(codec, ClarkHash)
    if codec.metric == "dot":
        return queries @ decoded.T
    if codec.metric == "cosine":
        return normalize(queries) @ (decoded if is_sketch else normalize(decoded)).T
    if is_sketch:  # its codes carry the length apart
        return 2 * queries @ decoded.T - queries.square().sum(1, keepdim=True) - documents.square().sum(1)
    centre = queries.detach().mean(0)  # so that a far origin costs no digits
    queries, decoded = queries - centre, decoded - centre
    return 2 * queries @ decoded.T - queries.square().sum(1, keepdim=True) - decoded.square().sum(1)
