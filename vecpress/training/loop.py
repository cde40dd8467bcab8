"""The training loop of both forms: gradient steps, checkpoints chosen on validation queries, and resuming."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import xxhash
from rich.console import Console
from rich.progress import track

from vecpress import blobs
from vecpress.arrays import Floats, checked_int
from vecpress.codecs import Codec, load_codec
from vecpress.errors import InputError, MismatchError
from vecpress.training import Checkpoint
from vecpress.training.through import as_array, torch

KIND = "training checkpoint"
MAX_STEPS = 10_000_000
MAX_SEED = 2**63 - 1
# The best of many checkpoints often beats the untrained codec by luck, so it must do so by this many standard errors.
CLEAR_MARGIN = 2


@dataclass(frozen=True)
class Training:
    """The codec that was chosen, and the figures that it was chosen on.

    Attributes:
        codec: The codec to use.
        measure: What the scores are: `nDCG@10` or `recall@10`.
        validation_queries: How many queries they are a mean over.
        untrained: The score before training.
        checkpoints: All checkpoints, in order.
        chosen: The checkpoint that was kept, or None if none was clearly better than no training.
    """

    codec: Codec
    measure: str
    validation_queries: int
    untrained: float
    checkpoints: list[Checkpoint]
    chosen: Checkpoint | None

    def summary(self) -> dict[str, object]:
        """Describe the run.

        Returns:
            The attributes as values that JSON can hold, with the codec's spec and code size for the codec.
        """
        return vars(self) | {
            "codec": self.codec.spec,
            "code_size": self.codec.code_size,
            "checkpoints": [checkpoint._asdict() for checkpoint in self.checkpoints],
            "chosen": self.chosen and self.chosen._asdict(),
        }


@dataclass(frozen=True)
class Schedule:
    """How long and how fast a run learns.

    Attributes:
        steps: Gradient steps.
        checkpoints: How often to validate, after once at step 0.
        learning_rate: The peak rate.
        decay: The share of each weight that a step at the peak rate takes away.
        seed: Decides the batches.

    Raises:
        InputError: If a value is out of range.
    """

    steps: int
    checkpoints: int
    learning_rate: float
    decay: float
    seed: int

    def __post_init__(self) -> None:
        for name, low, high in ("steps", 1, MAX_STEPS), ("checkpoints", 1, MAX_STEPS), ("seed", 0, MAX_SEED):
            object.__setattr__(self, name, checked_int(name, getattr(self, name), low, high))
        if not isinstance(self.learning_rate, int | float) or not 0 < self.learning_rate <= 1:
            raise InputError(f"the learning rate must be above 0 and at most 1, not {self.learning_rate!r}")

    def rate(self, step: int) -> float:
        """Give the learning rate, which rises over the first twentieth of the steps and falls over the last half.

        Args:
            step: The step's number, from 1.

        Returns:
            Its rate.
        """
        return self.learning_rate * min(20 * step / self.steps, 1, 2 * (self.steps + 1 - step) / self.steps)

    def has_checkpoint(self, step: int) -> bool:
        """Tell whether a checkpoint follows a step.

        Args:
            step: The step's number, or 0 for the start.

        Returns:
            True at the start, at the end and at even spaces between.
        """
        return step * self.checkpoints % self.steps < self.checkpoints


class Learner(Protocol):
    """What `optimize` trains.

    Attributes:
        measure: The name of the validation measure.
        parameters: The weights to learn.
        quantizer: The codec that the forward pass goes through.
    """

    measure: str
    parameters: Sequence[torch.Tensor]
    quantizer: Codec

    def untrained(self) -> tuple[Codec, Floats]:
        """Validate before training.

        Returns:
            The codec to beat, and its measure for each validation query, float32 [q].
        """

    def loss(self, random: np.random.Generator) -> torch.Tensor:
        """Draw a batch and rank it.

        Args:
            random: The only source of randomness, so that a resumed run repeats.

        Returns:
            The loss, a scalar with a gradient.
        """

    def checkpoint(self) -> tuple[Codec, Floats]:
        """Validate the present parameters.

        Returns:
            The codec that goes with them, and its measure for each validation query, float32 [q].
        """


def optimize(
    learner: Learner,
    schedule: Schedule,
    inputs: Iterable[bytes | memoryview],
    resume_file: str | Path | None,
    on_checkpoint: Callable[[Checkpoint], object] | None,
) -> Training:
    """Train a learner, and leave it with the chosen parameters.

    Args:
        learner: What to train.
        schedule: How long and how fast.
        inputs: The data and the settings that, with `schedule`, identify the run.
        resume_file: Where each checkpoint is saved. If it exists, the run goes on from it.
        on_checkpoint: Called with each checkpoint, once it is saved.

    Returns:
        The chosen codec, and the figures that it was chosen on.

    Raises:
        MismatchError: If `resume_file` is from another run.
    """
    digest = xxhash.xxh3_128(repr(asdict(schedule)).encode())
    for piece in inputs:
        digest.update(piece)
    run = _Run(learner, schedule, digest.hexdigest())
    if resume_file is not None and Path(resume_file).exists():
        run.load(resume_file)
    else:
        run.start()

    first = run.checkpoints[-1].step + 1 if run.checkpoints else 0
    console = Console(stderr=True)
    steps = range(first, schedule.steps + 1)
    for step in track(
        steps,
        "Training",
        completed=first,
        total=steps.stop,
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ):
        if step:
            run.descend(step)
        if schedule.has_checkpoint(step):
            run.judge(step)
            if resume_file is not None:
                run.save(resume_file)
            if on_checkpoint:
                on_checkpoint(run.checkpoints[-1])

    _assign(learner.parameters, run.best_weights)
    untrained = float(run.untrained.mean())
    return Training(run.best, learner.measure, len(run.untrained), untrained, run.checkpoints, run.chosen)


class _Run:
    """All that changes in training. A step's randomness depends on its number alone, so none of that is saved."""

    best: Codec
    untrained: Floats  # [validation queries]

    def __init__(self, learner: Learner, schedule: Schedule, digest: str) -> None:
        self.learner, self.schedule, self.digest = learner, schedule, digest
        self.optimizer = torch.optim.AdamW(learner.parameters, weight_decay=schedule.decay / schedule.learning_rate)
        self.checkpoints: list[Checkpoint] = []
        self.chosen: Checkpoint | None = None
        self.best_weights = self._weights()

    def start(self) -> None:
        self.best, self.untrained = self.learner.untrained()

    def descend(self, step: int) -> None:
        self.optimizer.param_groups[0]["lr"] = self.schedule.rate(step)
        self.optimizer.zero_grad()
        torch.autograd.backward(self.learner.loss(np.random.default_rng([self.schedule.seed, step])))
        torch.nn.utils.clip_grad_norm_(self.learner.parameters, 1.0)
        self.optimizer.step()

    def judge(self, step: int) -> None:
        codec, scores = self.learner.checkpoint()
        self.checkpoints.append(latest := Checkpoint(step, float(scores.mean())))
        gains = scores - self.untrained
        is_clear = gains.mean() > CLEAR_MARGIN * gains.std(ddof=1) / math.sqrt(len(gains))
        if is_clear and (self.chosen is None or latest.score > self.chosen.score):
            self.best, self.chosen, self.best_weights = codec, latest, self._weights()

    def save(self, path: str | Path) -> None:
        arrays: blobs.Arrays = {"untrained": self.untrained}
        for name, codec in ("best", self.best), ("quantizer", self.learner.quantizer):
            arrays[name] = np.frombuffer(codec.to_bytes(), np.uint8)
        for index, (weights, best) in enumerate(zip(self._weights(), self.best_weights, strict=True)):
            arrays |= {f"weights/{index}": weights, f"best_weights/{index}": best}
        for index, moments in self.optimizer.state_dict()["state"].items():
            arrays |= {f"optimizer/{index}/{name}": as_array(value) for name, value in moments.items()}
        blobs.write(path, KIND, {"digest": self.digest, "checkpoints": self.checkpoints, "chosen": self.chosen}, arrays)

    def load(self, path: str | Path) -> None:
        header, arrays = blobs.unpack(KIND, Path(path).read_bytes())
        with blobs.malformed(KIND):
            if header["digest"] != self.digest:
                raise MismatchError(f"{path} is from a run with other data or settings: delete it to start again")
            self.checkpoints = [Checkpoint(*pair) for pair in header["checkpoints"]]
            self.chosen = header["chosen"] and Checkpoint(*header["chosen"])
            self.untrained = arrays["untrained"]
            self.best, self.learner.quantizer = (load_codec(arrays[name].tobytes()) for name in ("best", "quantizer"))
            indices = range(len(self.learner.parameters))
            self.best_weights = [arrays[f"best_weights/{index}"] for index in indices]
            _assign(self.learner.parameters, [arrays[f"weights/{index}"] for index in indices])
            saved = self.optimizer.state_dict()
            for key in filter(lambda key: key.startswith("optimizer/"), arrays):
                _, index, name = key.split("/")
                saved["state"].setdefault(int(index), {})[name] = torch.tensor(arrays[key])
            self.optimizer.load_state_dict(saved)

    def _weights(self) -> list[Floats]:
        return [as_array(parameter).copy() for parameter in self.learner.parameters]


def _assign(parameters: Sequence[torch.Tensor], weights: Sequence[Floats]) -> None:
    for parameter, values in zip(parameters, weights, strict=True):
        parameter.detach().copy_(torch.tensor(values))
