"""`vecpress eval`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option

from vecpress.cli import options
from vecpress.cli.console import print_json, print_table, progress_bar, say


@options.reads_source
def evaluate(
    source: Annotated[str, Argument(metavar="SOURCE", help="Anything that migrate reads, or a BEIR folder.")],
    codec: Annotated[
        list[str] | None,
        Option(metavar="SPEC", help="A spec or a saved codec. May be repeated. Default: one of each kind."),
    ] = None,
    queries: options.Queries = None,
    split: Annotated[str, Option(metavar="NAME", help="Which of a BEIR folder's labels to use.")] = "test",
    json: options.Json = False,
    **reading: Unpack["options.SourceOptions"],
) -> None:
    """Measure codecs: recall@10, and nDCG@10 for a BEIR folder.

    Every vector is held in memory, encoded and scanned, so no index plays a part.
    """
    from vecpress.advisor import measuring

    with progress_bar() as show:
        if (Path(source) / "qrels").is_dir():
            result = measuring.measure_beir(source, codec, split, reading, show)
        else:
            result = measuring.measure_vectors(source, codec, queries, reading, show)
    if json:
        print_json(asdict(result))
        return
    say(f"{result.count:,} vectors of {result.dim:,} dimensions, {result.queries:,} queries, {result.metric}.")
    header = ["codec", "bytes", "recall@10"]
    rows = [
        [each.codec, f"{each.code_size:,}", f"{each.recall:.3f}", f"{each.ndcg or 0:.4f}"] for each in result.codecs
    ]
    if result.float_ndcg is None:
        print_table([row[:-1] for row in rows], "<>>", header)
    else:
        floats = ["exact floats", f"{4 * result.dim:,}", "1.000", f"{result.float_ndcg:.4f}"]
        print_table([*rows, floats], "<>>>", [*header, "nDCG@10"])
