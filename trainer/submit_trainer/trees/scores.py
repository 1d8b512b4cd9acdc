"""From a tree model's raw output to answers and scores. Training and prediction share it."""

import numpy as np

from submit_trainer.tables.encoding import Floats

TREELITE_FILE = "model.treelite"
MISSING_STAND_IN = -1e30  # cuML's forest refuses NaN; this sorts below every real value


def answers(output: Floats, classes: int) -> Floats:
    """Class codes, or the predicted numbers."""
    output = output.reshape(len(output), -1)
    if not classes:
        return output[:, 0]
    codes = output[:, 0] > 0.5 if output.shape[1] == 1 else output.argmax(axis=1)
    return np.asarray(codes, np.float32)


def summed(output: Floats, labels: Floats, classes: int) -> float:
    """Right answers, or squared error: a sum, so that several machines can add theirs up."""
    predicted = answers(output, classes)
    if classes:
        return float((predicted == labels).sum())
    return float(np.square(predicted.astype(np.float64) - labels).sum())


def score(total: float, rows: float, classes: int) -> float:
    """Accuracy, or root mean squared error."""
    return total / rows if classes else float(np.sqrt(total / rows))
