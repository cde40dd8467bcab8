"""`vecpress train`."""

from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option

from vecpress.cli import options
from vecpress.cli.console import complain, print_json, say
from vecpress.errors import InputError


@options.reads_source
def train(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="Anything that migrate reads, or a BEIR folder, whose labels are used.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to save the codec: a new file.")],
    codec: Annotated[str, Option(metavar="SPEC", help="A spec or a saved codec to start from.")] = "binary",
    queries: Annotated[
        str | None, Option(metavar="FILE", help="Real query vectors. Default: rows of the source.")
    ] = None,
    qrels: Annotated[
        Path | None, Option(metavar="FILE", help='Labels as JSON: {"query row": {"document row": gain}}.')
    ] = None,
    split: Annotated[str, Option(metavar="NAME", help="Which of a BEIR folder's labels to use.")] = "train",
    steps: Annotated[int, Option(metavar="N", help="Gradient steps.")] = 300,
    seed: Annotated[int, Option(metavar="N", help="Decides the validation split and the batches.")] = 0,
    json: options.Json = False,
    **reading: Unpack["options.SourceOptions"],
) -> None:
    """Train a codec on vectors, for `migrate --codec FILE`.

    With labels it learns to rank by them; without, to keep the float ranking. An interrupted run resumes when the
    command is repeated.
    """
    from vecpress.evaluation import read_beir
    from vecpress.migration import open_source, read_codec, read_vectors
    from vecpress.migration.scan import Scan
    from vecpress.training.adapter import train_adapter
    from vecpress.training.labels import read_qrels

    if output.exists():
        raise InputError(f"{output} exists already: name a new file")
    if not output.parent.is_dir():
        raise InputError(f"the folder {output.parent} does not exist")
    start, is_beir = read_codec(codec) or codec, (Path(source) / "qrels").is_dir()
    if is_beir and (queries or qrels):
        raise InputError("a BEIR folder brings its own queries and labels: to use others, name its corpus.npy")
    with open_source(Path(source) / "corpus.npy" if is_beir else source, reading) as opened:
        scan = Scan(opened, reading, implied_metric=getattr(start, "metric", None), leave_also=opened.extras)
        asked = read_vectors(queries) if queries else None
        labels = read_qrels(qrels) if qrels else None
        if is_beir:
            beir = read_beir(source, split)
            documents, asked, labels = beir.documents, beir.queries, beir.qrels
        elif labels is None:
            documents = scan.sample
        elif scan.vector_count < len(opened):
            raise InputError(f"{source} has records without a vector, so the labels' row numbers are ambiguous")
        else:
            documents = scan.all_vectors()

    result = train_adapter(
        start,
        documents,
        asked,
        labels,
        metric=scan.metric,
        steps=steps,
        seed=seed,
        resume_file=f"{output}.resume",
        on_checkpoint=lambda point: complain(f"Step {point.step:,} of {steps:,}: {point.score:.4f} on validation"),
    )
    output.write_bytes(result.codec.to_bytes())

    if json:
        print_json({"output": output, **result.summary()})
        return
    measured = f"{result.measure} on {result.validation_queries:,} validation queries"
    if result.chosen:
        say(f"{measured}: {result.untrained:.4f} untrained, {result.chosen.score:.4f} at step {result.chosen.step:,}.")
    else:
        say(f"{measured}: {result.untrained:.4f} untrained. No checkpoint was clearly better, so that codec is kept.")
    say(f"Saved {result.codec.spec}, {result.codec.code_size:,} bytes a vector, to {output}.")
