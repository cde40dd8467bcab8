"""A sentence-transformers loss that ranks through a quantizer."""

from collections.abc import Iterable
from typing import Any

from vecpress import codecs
from vecpress.codecs import Codec
from vecpress.codecs.adapted import TrainedCodec
from vecpress.codecs.scalar import ScalarCodec
from vecpress.errors import InputError
from vecpress.extras import requires_extra
from vecpress.training.through import TEMPERATURE, as_array, quantized_scores, torch

with requires_extra("train"):
    from sentence_transformers import SentenceTransformer


class QuantizedRankingLoss(torch.nn.Module):
    """`MultipleNegativesRankingLoss` on what `codec` keeps, for rows of (query, relevant text, other texts...).

    While the model is in training mode, a `scale=rolling` or `scale=minmax` range follows each batch. The attribute
    `codec` always holds the latest, frozen codec: save it with the model.
    """

    def __init__(self, model: SentenceTransformer, codec: Codec | str, scale: float = 1 / TEMPERATURE) -> None:
        super().__init__()
        self.model, self.scale = model, scale
        self.codec = codecs.codec(codec, model.get_embedding_dimension())
        if isinstance(self.codec, TrainedCodec):
            raise InputError(f"the codec is trained for the model as it was: start from {self.codec.base.spec!r}")

    @property
    def follows_batches(self) -> bool:
        return isinstance(self.codec, ScalarCodec) and self.codec.scale != "auto"

    def forward(self, sentence_features: Iterable[dict[str, Any]], labels: torch.Tensor | None = None) -> torch.Tensor:
        queries, *columns = (self.model(features)["sentence_embedding"] for features in sentence_features)
        if not columns:
            raise InputError("the loss needs a column of queries and a column of relevant texts")
        return self.of_embeddings(queries, torch.cat(columns), torch.arange(len(queries)))

    def of_embeddings(self, queries: torch.Tensor, documents: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """The loss of `queries` [q, dim] over `documents` [n, dim]. `targets` are rows [q] or shares [q, n]."""
        codec = self.codec
        if isinstance(codec, ScalarCodec) and self.follows_batches and (self.model.training or not codec.is_ready):
            seen = torch.cat([documents, queries]) if codec.quantizes_queries else documents
            self.codec = codec.partial_fit(as_array(seen))
        scores = quantized_scores(self.codec, queries.float(), documents.float(), fading=True)
        return torch.nn.functional.cross_entropy(scores * self.scale, targets.to(scores.device))

    def get_config_dict(self) -> dict[str, Any]:
        """What sentence-transformers writes into the model card."""
        return {"codec": self.codec.spec, "scale": self.scale}
