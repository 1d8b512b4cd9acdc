"""Grows a bag of models in steps, scoring it on the way and stopping when it gains no more."""

import dataclasses
import math
from collections.abc import Callable

from submit_trainer.runtime import environment
from submit_trainer.tables.dataset import HELD_OUT, Division, Split, Table
from submit_trainer.training.flags import Options
from submit_trainer.training.reporting import Pace
from submit_trainer.trees import features
from submit_trainer.trees.bag import Bag
from submit_trainer.trees.collective import Workers
from submit_trainer.trees.judging import Judge
from submit_trainer.trees.learner import Assignment, Learner
from submit_trainer.trees.scores import Outcome

# The same steps in every trial, so that a search can compare them; closer together early, where it stops most.
_EARLY_REPORTS = (2, 4, 6, 10, 15, 20, 30, 40)
_ROUNDS_BETWEEN_CHECKS = 10
_LEAST_GAIN = 5e-4  # a smaller share of the loss does not renew the patience
_EVERY_FOLD = list(range(HELD_OUT + 1))


def _report_steps(steps: int, *, has_patience: bool) -> set[int]:
    if has_patience:  # `steps` is then only a ceiling, so they thin out as they go
        later = {20 * round(1.15**power) for power in range(int(math.log(steps, 1.15)) + 1)}
    else:
        later = set(range(40, steps, 20 * (1 + steps // 800)))
    return {step for step in (*_EARLY_REPORTS, *later) if step < steps}


@dataclasses.dataclass(frozen=True)
class Grown:
    steps: int  # those that are kept
    last_step: int
    outcome: Outcome


class Training:
    def __init__(
        self, options: Options, table: Table, judge: Judge, workers: Workers, make: Callable[..., Learner], gpu: bool
    ) -> None:
        self._options, self._table, self._judge, self._workers, self._make = options, table, judge, workers, make
        steps = options.hpo_num_est or options.hpo_num_boost_round
        self._steps = min(steps, options.max_steps or steps)
        self._gpu = gpu
        self.feature_types = features.feature_types(table, options)
        self._pace = Pace(self._steps * (len(table.runs) + options.all_rows))
        self._steps_before = self._most_kept = 0
        self.bag: Bag | None = None  # the latest

    def _bag(self, divisions: list[Division], *, is_last: bool) -> Bag:
        table = self._table
        self.bag = None  # frees the last bag's matrices before the next one's are made
        work = Assignment(
            options=self._options,
            classes=len(table.class_names),
            feature_types=self.feature_types,
            training=Split(table.chunks, _EVERY_FOLD),
            weighting=self._judge.weighting,
            judging=Split(table.chunks, []).features(),  # none yet: the bag gives each model its own
            steps=self._steps,
            seed=self._options.seed,
            threads=environment.threads(),
            gpu=self._gpu,
        )
        self.bag = Bag(self._make, work, divisions, may_use_threads=self._workers.size == 1 and not self._gpu)
        if is_last:
            table.chunks.clear()  # the learners have their own, smaller copies
        return self.bag

    def _grow(self, bag: Bag, steps: int) -> None:
        for grown in bag.grow(steps):
            self._workers.check_in()
            self._pace.done(self._steps_before + grown)

    def run(self, divisions: list[Division], report: Callable[[int, float], None] | None) -> Grown:
        """With patience, each report is of the best round so far."""
        judge, patience = self._judge, self._options.patience
        bag = self._bag(divisions, is_last=divisions is self._table.runs[-1] and not self._options.all_rows)
        reports = _report_steps(self._steps, has_patience=bool(patience))
        stride = min(patience, _ROUNDS_BETWEEN_CHECKS) if patience else self._steps
        least_loss = loss_to_beat = math.inf
        last_gain, best_step, best = 0, 0, None
        for step in sorted({*reports, *range(stride, self._steps, stride), self._steps}):
            self._grow(bag, step)
            own = bag.outcome(judge.rule)
            loss = judge.loss(own) if patience else -step  # with no patience, the latest step is the best
            if best is None or loss < least_loss:
                least_loss, best_step, best = loss, step, own
            if loss < loss_to_beat:
                loss_to_beat, last_gain = loss - abs(loss) * _LEAST_GAIN, step
            if patience and step - last_gain >= patience:
                print(f"No gain in {step - last_gain} rounds, so the first {best_step} are kept.")
                break
            if report and step in reports:
                report(step, judge.score(best))
        assert best
        self._steps_before += self._steps
        self._most_kept = max(self._most_kept, best_step)
        return Grown(best_step, step, judge.whole(best))

    def on_all_rows(self) -> int:
        """Trains for the most steps that any fold kept, and returns that count. A bag's models differ only in seed."""
        steps = self._most_kept
        bag = self._bag([Division(_EVERY_FOLD, [])] * len(self._table.runs[-1]), is_last=True)
        for step in sorted({*_report_steps(steps, has_patience=False), steps}):
            self._grow(bag, step)
        return steps
