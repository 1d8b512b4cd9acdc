"""The names of the metrics that the trainer can measure."""

FOR_CLASSES = ("accuracy", "auc", "average_precision", "f1", "log_loss")
FOR_REGRESSION = ("rmse", "mae", "r2")
NAMES = (*FOR_CLASSES, *FOR_REGRESSION)
ACCURACY_TAG = "hpo_accuracy"
RMSE_TAG = "hpo_rmse"
_LOWER_IS_BETTER = ("log_loss", "rmse", "mae")


def measured_by(tag: str | None) -> str | None:
    """The metric that a tag promises, if it promises one."""
    name = (tag or "").lower().removeprefix("hpo_").replace("-", "_")
    name = {"roc_auc": "auc", "logloss": "log_loss", "f1_score": "f1"}.get(name, name)
    return name if name in NAMES else None


def misfit(metric: str, label: str, classes: int) -> str | None:
    """Why the metric cannot judge this label, if it cannot. A number has 0 classes."""
    fitting = FOR_CLASSES if classes else FOR_REGRESSION
    if metric in fitting:
        return None
    kind = f"has {classes} classes" if classes else "is a number"
    return f"{metric} does not fit the label {label!r}, which {kind}. Use one of {', '.join(fitting)}."


def goal(name: str) -> str:
    return "minimize" if name in _LOWER_IS_BETTER else "maximize"
