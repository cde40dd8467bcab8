"""Quantization-aware training of a model, as nDCG@10: against no training, a float control and `trellis`."""

import functools
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

import vecpress
from benchmarks.harness import command_line, report
from benchmarks.qat import BOTH, measure, spread
from benchmarks.texts import read_texts
from vecpress.arrays import unit_rows
from vecpress.evaluation import BeirSet, GroundTruth, top_k
from vecpress.training.encoder import Encoder, layer_stack
from vecpress.training.model import train_model

BINARY = ["binary", BOTH]
TRELLIS = "trellis:bytes=48"
# What each kind of run passes to `train_model`, beside the documents.
RECIPES = {"labels": {}, "unlabelled": {"queries": None, "qrels": None}, "lora": {"output_layer": False}}


class Experiment:
    """Trains and measures models. Each one is kept in `folder` with its test vectors, and is not trained again."""

    def __init__(self, model: str, data: Path, folder: Path, steps: int, tokens: int) -> None:
        self.base, self.folder, self.steps = SentenceTransformer(model).eval(), folder, steps
        self.base.max_seq_length = tokens
        documents, self.queries, self.qrels = read_texts(data, "train")
        self.documents = [" ".join(text.split()[:tokens]) for text in documents]  # the rest would never be read
        _, self.test_queries, self.test_qrels = read_texts(data, "test")
        frozen = len(layer_stack(self.base)[1]) - 1
        self.encoder = Encoder(self.base, self.documents, "document", frozen, folder / "cache")
        self.untrained = self._test_set(self.base, self.encoder.untrained)
        self.truth = GroundTruth(self.untrained.documents, self.untrained.queries)

    @functools.cache  # noqa: B019, as the one instance lives as long as the process
    def trained(self, recipe: str, spec: str, seed: int) -> BeirSet:
        output = self.folder / f"{recipe}-{spec.replace(':', '-')}-{self.base.max_seq_length}-{self.steps}-{seed}"
        if not (output / "vecpress.codec").exists():
            options = {
                "queries": self.queries,
                "qrels": self.qrels,
                "steps": self.steps,
                "checkpoints": 1,
                "distractors": 1000,
            }
            options |= {"seed": seed, "split_seed": 0, "cache": self.folder / "cache", **RECIPES[recipe]}
            start = time.process_time()
            training = train_model(self.base, spec, self.documents, output=output, **options)
            print(output.name, f"{time.process_time() - start:.0f} CPU s", json.dumps(training.summary()), flush=True)
        model = self.encoder.model = SentenceTransformer(str(output)).eval()
        if not (output / "documents.npy").exists():
            with torch.no_grad():
                np.save(output / "documents.npy", self.encoder(np.arange(len(self.documents))).numpy())
        return self._test_set(model, np.load(output / "documents.npy"))

    def _test_set(self, model: SentenceTransformer, documents: np.ndarray) -> BeirSet:
        """The documents' vectors came from the cache, so a few are checked against the whole model's."""
        documents = unit_rows(documents)
        if np.vecdot(model.encode_document(self.documents[:4], normalize_embeddings=True), documents[:4]).min() < 0.999:
            raise SystemExit(f"{self.folder} holds runs with another model or data")
        return BeirSet(documents, model.encode_query(self.test_queries, normalize_embeddings=True), self.test_qrels)

    def recall(self, spec: str, test: BeirSet) -> float:
        """Recall@10 × 100 against the untrained model's float search."""  # noqa: RUF002
        codec = codec_for(spec, test)
        return 100 * self.truth.recall(top_k(codec.score(test.queries, codec.encode(test.documents)), 10)[1])


def codec_for(spec: str, test: BeirSet) -> vecpress.Codec:
    """Plain signs, as in the article, or `trellis` fitted to the documents."""
    codec = vecpress.codec(spec, test.documents.shape[1])
    return codec.fit(test.documents) if spec == TRELLIS else codec


def ndcg(spec: str, test: BeirSet) -> float:
    return measure(codec_for(spec, test), test)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--set", default="scifact", help="a BEIR folder, inside the data folder or absolute")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--tokens", type=int, default=64, help="texts are cut to this length")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", choices=RECIPES, action="append", help="may be repeated; default: all but lora")
    parser.add_argument("--keep", type=Path, help="a folder for the runs of one model and set, so that they resume")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        experiment = Experiment(
            arguments.model, arguments.data / arguments.set, folder, arguments.steps, arguments.tokens
        )
        for recipe in arguments.only or ["labels", "unlabelled"]:
            table = unlabelled_table if recipe == "unlabelled" else labelled_table
            publish = arguments.publish and recipe != "lora"
            report("training", f"model-{recipe}", *table(experiment, recipe, range(arguments.seeds)), publish)


def labelled_table(experiment: Experiment, recipe: str, seeds: range) -> tuple[list[str], list[list[object]]]:
    runs = [{spec: experiment.trained(recipe, spec, seed) for spec in ["float32", *BINARY]} for seed in seeds]
    rows = []
    for spec in "float32", *BINARY, TRELLIS:
        control = np.array([ndcg(spec, run["float32"]) for run in runs])
        size = codec_for(spec, experiment.untrained).code_size
        rows.append([f"`{spec}`", size, f"{ndcg(spec, experiment.untrained):.1f}", spread(control), "", "", ""])
        if spec == "float32":
            floats = control
        elif spec in BINARY:
            trained = np.array([ndcg(spec, run[spec]) for run in runs])
            gains = trained - control
            rows[-1][-3:] = spread(trained), spread(gains), f"{gains.mean() / (floats - control).mean():.0%}"
    return ["Codec", "Bytes", "Untrained", "Float control", "QAT", "QAT less control", "Loss won back"], rows


def unlabelled_table(experiment: Experiment, recipe: str, seeds: range) -> tuple[list[str], list[list[object]]]:
    runs = [{spec: experiment.trained(recipe, spec, seed) for spec in BINARY} for seed in seeds]
    rows = []
    for spec in "float32", *BINARY, TRELLIS:
        rows.append([f"`{spec}`"])
        for figure in ndcg, experiment.recall:
            after = spread([figure(spec, run[spec]) for run in runs]) if spec in BINARY else ""
            rows[-1] += [f"{figure(spec, experiment.untrained):.1f}", after]
    return ["Codec", "nDCG@10 before", "nDCG@10 after", "Recall@10 before", "Recall@10 after"], rows


if __name__ == "__main__":
    main()
