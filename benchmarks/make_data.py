"""Makes the benchmarks' data from WordNet's files: python -m benchmarks.make_data DATA /usr/share/wordnet"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.texts import embed

MINILM, E5 = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"


def definitions(wordnet: Path) -> list[str]:
    """A line "word: definition" for each synset, without its examples."""
    lines = []
    for part in ("noun", "verb", "adj", "adv"):
        for entry in (wordnet / f"data.{part}").read_text(encoding="utf-8").splitlines():
            if not entry.startswith(" "):
                word, gloss = entry.split()[4].partition("(")[0], entry.partition("| ")[2]
                lines.append(word.replace("_", " ") + ": " + gloss.partition('; "')[0].strip())
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("wordnet", type=Path, help="the folder with data.noun")
    parser.add_argument("--rows", type=int, default=100_000)
    options = parser.parse_args()
    lines = np.random.default_rng(0).permutation(definitions(options.wordnet))[: options.rows].tolist()
    options.data.mkdir(parents=True, exist_ok=True)
    (options.data / "wordnet.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    passages = options.rows // 5
    jobs = {
        "minilm_wordnet": (MINILM, lines),
        "e5_wordnet": (E5, [f"passage: {line}" for line in lines[:passages]]),
        "e5_queries": (E5, [f"query: {line}" for line in lines[passages : passages + passages // 20]]),
    }
    for path in options.data.glob("scifact/*.jsonl"):
        records = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        jobs[f"scifact/{path.stem}"] = MINILM, [f"{each.get('title', '')} {each['text']}".strip() for each in records]
    for name, (model, texts) in jobs.items():
        np.save(options.data / f"{name}.npy", embed(model, texts, None).astype(np.float16))


if __name__ == "__main__":
    main()
