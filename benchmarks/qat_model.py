"""Quantization-aware training of a model's LoRA adapter, as nDCG@10, with a float control."""

import tempfile
import time

from sentence_transformers import SentenceTransformer

from benchmarks.harness import command_line, report
from benchmarks.qat import BOTH, measure, untrained
from benchmarks.texts import read_texts
from vecpress.evaluation import BeirSet
from vecpress.training.model import train_model


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--set", default="scifact", help="a BEIR folder, inside the data folder or absolute")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--codec", default=BOTH)
    parser.add_argument("--tokens", type=int, default=64, help="texts are cut to this length")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--checkpoints", type=int, default=3)
    parser.add_argument("--distractors", type=int, default=500)
    arguments = parser.parse_args()
    train, (documents, queries, qrels) = (read_texts(arguments.data / arguments.set, s) for s in ("train", "test"))
    base = SentenceTransformer(arguments.model)
    base.max_seq_length = arguments.tokens
    options = {name: getattr(arguments, name) for name in ("steps", "checkpoints", "distractors")}

    rows = []
    for name, spec in ("Untrained", None), ("Float control", "float32"), ("QAT", arguments.codec):
        model, training, cost = base, None, ["", ""]
        with tempfile.TemporaryDirectory() as folder:
            if spec:
                start = time.process_time()
                training = train_model(base, spec, *train, folder, on_checkpoint=print, **options)
                cost = [training.chosen.step if training.chosen else "none", f"{time.process_time() - start:.0f}"]
                model = SentenceTransformer(folder)
            test = BeirSet(model.encode_document(documents), model.encode_query(queries), qrels)
        codec = training.codec if name == "QAT" else untrained(arguments.codec, test.documents)
        rows.append([name, *(f"{measure(c, test):.1f}" for c in (untrained("float32", test.documents), codec)), *cost])
        print(rows[-1], flush=True)
    header = ["Model", "Floats", f"`{arguments.codec}`", "Chosen step", "CPU seconds to train"]
    report("training", "model", header, rows, arguments.publish)


if __name__ == "__main__":
    main()
