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

    Args:
        model: The model that is being trained.
        codec: A codec or its spec. It must be ready to encode, or have a rolling or min/max range.
        scale: What scores are multiplied by before their softmax.

    Raises:
        InputError: If the codec is one that `vecpress.train` made.
    """

    def __init__(self, model: SentenceTransformer, codec: Codec | str, scale: float = 1 / TEMPERATURE) -> None:
        super().__init__()
        self.model, self.scale = model, scale
        self.codec = codecs.codec(codec, model.get_embedding_dimension())
        if isinstance(self.codec, TrainedCodec):
            raise InputError(f"the codec is trained for the model as it was: start from {self.codec.base.spec!r}")

    @property
    def follows_batches(self) -> bool:
        """Whether the codec's range is updated by each training batch."""
        return isinstance(self.codec, ScalarCodec) and self.codec.scale != "auto"

    def forward(self, sentence_features: Iterable[dict[str, Any]], labels: torch.Tensor | None = None) -> torch.Tensor:
        """Embed a batch and rank it.

        Args:
            sentence_features: The preprocessed columns: queries, their relevant texts, and any further negatives.
            labels: Ignored, as in `MultipleNegativesRankingLoss`.

        Returns:
            The loss, a scalar.

        Raises:
            InputError: If there is only one column.
        """
        queries, *columns = (self.model(features)["sentence_embedding"] for features in sentence_features)
        if not columns:
            raise InputError("the loss needs a column of queries and a column of relevant texts")
        return self.of_embeddings(queries, torch.cat(columns), torch.arange(len(queries)))

    def of_embeddings(self, queries: torch.Tensor, documents: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Rank a batch that is embedded already.

        Args:
            queries: Floats [q, dim].
            documents: Floats [n, dim].
            targets: Each query's relevant row, int64 [q], or its probabilities over the rows, float32 [q, n].

        Returns:
            The cross-entropy, a scalar.
        """
        codec = self.codec
        if isinstance(codec, ScalarCodec) and self.follows_batches and (self.model.training or not codec.is_ready):
            seen = torch.cat([documents, queries]) if codec.quantizes_queries else documents
            self.codec = codec.partial_fit(as_array(seen))
        scores = quantized_scores(self.codec, queries.float(), documents.float(), fading=True)
        return torch.nn.functional.cross_entropy(scores * self.scale, targets.to(scores.device))

    def get_config_dict(self) -> dict[str, str | float]:
        """Describe the loss for the model card that sentence-transformers writes.

        Returns:
            The codec's spec and the scale.
        """
        return {"codec": self.codec.spec, "scale": self.scale}
