"""Checks our cuML and cuDF calls against the pinned packages, with no GPU. Run it inside the rapids image:

docker run --rm -i --entrypoint python IMAGE - < scripts/check_rapids_calls.py
"""

import ast
import inspect
import tempfile
from pathlib import Path

import cudf
import numpy as np
import treelite
from cuml.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn import ensemble

from submit_trainer.predict import SavedModel
from submit_trainer.tables.dataset import AIRLINE_SAMPLE
from submit_trainer.trees import engines, rapids, task


def check_signatures() -> None:
    calls = [node for node in ast.walk(ast.parse(inspect.getsource(rapids))) if isinstance(node, ast.Call)]
    (settings,) = [{k.arg: 1 for k in call.keywords} for call in calls if isinstance(call.func, ast.IfExp)]
    for forest in (RandomForestClassifier, RandomForestRegressor):
        assert settings.keys() <= inspect.signature(forest.__init__).parameters.keys(), forest
        inspect.signature(forest.fit).bind("self", "features", "labels")
        inspect.signature(forest.predict).bind("self", "features")
        inspect.signature(forest.as_treelite).bind("self")
    inspect.signature(RandomForestClassifier.predict_proba).bind("self", "features")
    inspect.signature(cudf.DataFrame).bind({})
    inspect.signature(cudf.Series).bind([])
    print(f"Signatures fit: {', '.join(map(str, settings))}")


class OnCpu(ensemble.RandomForestClassifier):
    """scikit-learn's forest under cuML's names, to run our code around the calls: joining, saving, loading."""

    def as_treelite(self):
        return treelite.sklearn.import_model(self)

    def fit(self, features, labels):
        assert {features.dtypes.iloc[0], labels.dtype} == {np.dtype("float32"), np.dtype("int32")}
        return super().fit(features, labels)


def check_round_trip() -> None:
    import pandas

    from submit_trainer.training import flags

    rapids.cudf = pandas
    rapids.RandomForestClassifier = lambda n_bins, output_type, **shared: OnCpu(**shared)
    engines.choose = lambda *_: rapids.CudaForest
    with tempfile.TemporaryDirectory() as folder:
        task.train(
            flags.parse(["--data-name=airline-sample", "--hpo-num-est=12", "--sample=0.2", f"--job-dir={folder}"])
        )
        model = SavedModel(Path(folder))
        print(f"Saved {model.metadata['score']:.5f}, reloaded {model.held_out_score(AIRLINE_SAMPLE):.5f}")
        assert abs(model.metadata["score"] - model.held_out_score(AIRLINE_SAMPLE)) < 1e-3


if __name__ == "__main__":
    check_signatures()
    check_round_trip()
