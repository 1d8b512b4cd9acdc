import gzip
import json
import os
import signal
import struct
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from submit_trainer.neural import images, runtime, texts
from submit_trainer.neural.examples import Sentences
from submit_trainer.runtime.errors import InputError
from submit_trainer.training import flags
from tests.helpers import EXAMPLES, SHARED, needs_shared

needs_tensorflow = pytest.mark.skipif(not find_spec("keras_hub"), reason="the tensorflow extra is not installed")
TRAINER = [sys.executable, "-m", "submit_trainer"]
TINY_BERT = """
import re, sys, keras, keras_hub
keras.utils.set_random_seed(0)
words = sorted(set(re.findall("[a-z]+", open(sys.argv[1]).read().lower())))
vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *words]
keras_hub.models.BertTokenizer(vocabulary, lowercase=True).save_to_preset(sys.argv[2])
keras_hub.models.BertBackbone(len(vocabulary), 1, 2, 32, 32, max_sequence_length=32).save_to_preset(sys.argv[2])
"""


@pytest.fixture
def pictures():
    random = np.random.default_rng(0)
    labels = random.integers(0, 3, 600)
    pixels = random.integers(0, 120, (600, 6, 6), np.uint8)
    pixels[np.arange(600), labels] += 100
    return pixels, labels.astype(np.uint8)


def load_images(*words, tmp_path):
    return images.load(flags.parse(["--model-type=Dense", *words]), tmp_path)


def test_idx_npz_and_mnist_by_name_are_read_alike(pictures, tmp_path, monkeypatch):
    pixels, labels = pictures
    parts = {
        "train-images": pixels[100:],
        "train-labels": labels[100:],
        "t10k-images": pixels[:100],
        "t10k-labels": labels[:100],
    }
    (tmp_path / "idx").mkdir()
    for name, array in parts.items():
        header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        (tmp_path / f"idx/{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    (tmp_path / "datasets").mkdir()
    np.savez(
        tmp_path / "datasets/mnist.npz",
        **dict(zip(("x_train", "y_train", "x_test", "y_test"), parts.values(), strict=True)),
    )
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    for flag in (
        f"--data-input-path={tmp_path}/idx",
        f"--data-input-path={tmp_path}/datasets/mnist.npz",
        "--data-name=mnist",
    ):
        train, test, classes = load_images(flag, tmp_path=tmp_path)
        assert (train.pixels == pixels[100:]).all() and (test.labels == labels[:100]).all() and classes == [0, 1, 2]
    (tmp_path / "idx/train-images-ubyte.gz").write_bytes(header)
    with pytest.raises(InputError, match="cut short"):
        load_images(f"--data-input-path={tmp_path}/idx", tmp_path=tmp_path)


def test_each_npz_of_a_folder_keeps_its_own_part(pictures, tmp_path):
    for name, rows in (("train", slice(100, None)), ("val", slice(100))):
        np.savez(tmp_path / f"{name}.npz", x=pictures[0][rows], y=pictures[1][rows])
    train, test, _ = load_images(f"--data-input-path={tmp_path}", tmp_path=tmp_path)
    assert (len(train.labels), len(test.labels)) == (500, 100)


@pytest.mark.slow
@needs_tensorflow
def test_a_run_killed_in_mid_epoch_resumes_to_the_same_weights(pictures, tmp_path):
    np.savez(tmp_path / "a.npz", x=pictures[0], y=pictures[1])

    def start(folder):
        words = [
            f"--data-input-path={tmp_path}/a.npz",
            f"--job-dir={tmp_path / folder}",
            "--hpo-batch-size=1",
            "--epochs=2",
        ]
        return subprocess.Popen(
            [*TRAINER, *words], stdout=subprocess.PIPE, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
        )

    whole, killed = start("whole"), start("killed")
    next(line for line in killed.stdout if "s a step" in line)
    killed.send_signal(signal.SIGTERM)
    step = int(killed.communicate()[0].partition("Checkpoint at step ")[2].partition(".")[0])
    assert killed.returncode == 143 and step % 480
    assert f"Resuming from the checkpoint at step {step}." in start("killed").communicate()[0]
    assert whole.wait() == 0

    def weights(folder):
        import zipfile

        import h5py

        with (
            zipfile.ZipFile(tmp_path / folder / "model.keras") as archive,
            h5py.File(archive.open("model.weights.h5")) as file,
        ):
            return file["layers/dense/vars/0"][:]

    np.testing.assert_allclose(weights("killed"), weights("whole"), atol=1e-5)
    assert json.loads((tmp_path / "killed/metadata.json").read_text())["score"] > 0.9
    assert not (tmp_path / "killed/checkpoints/checkpoint.npz").exists()


@pytest.mark.slow
@needs_tensorflow
def test_a_tiny_bert_learns_from_a_folder(tmp_path):
    reviews = (EXAMPLES / "reviews.csv").read_text().splitlines()
    (tmp_path / "a.csv").write_text("\n".join([reviews[0], *reviews[1:] * 5]))
    subprocess.run(
        [sys.executable, "-c", TINY_BERT, tmp_path / "a.csv", tmp_path / "tiny"], check=True, capture_output=True
    )
    words = [
        f"--bert-model={tmp_path}/tiny",
        f"--data-input-path={tmp_path}/a.csv",
        "--hpo-lr=0.002",
        "--hpo-batch-size=8",
        "--epochs=15",
    ]
    subprocess.run([*TRAINER, *words, f"--job-dir={tmp_path}/out"], check=True)
    facts = json.loads((tmp_path / "out/metadata.json").read_text())
    assert facts["score"] > 0.9 and facts["classes"] == ["negative", "positive"]
    assert (tmp_path / "out/tokenizer/tokenizer.json").exists()


@needs_tensorflow
@pytest.mark.gpu
def test_dense_on_a_gpu(pictures, tmp_path):
    np.savez(tmp_path / "a.npz", x=pictures[0], y=pictures[1])
    words = [f"--data-input-path={tmp_path}/a.npz", "--model-type=Dense", "--compute-type=GPU", "--precision=mixed"]
    assert "GPU(s) in mixed_float16" in subprocess.check_output([*TRAINER, *words], text=True)


def test_batches_hold_every_example_once_and_are_padded_only_to_their_own_length():
    lengths = np.random.default_rng(0).integers(5, 100, 640)
    sentences = Sentences([[7] * n for n in lengths], [3] * 640, np.zeros(640, np.int32), pad_id=0)
    batches = sentences.order(32, np.random.default_rng(1))
    assert sorted(np.concatenate(batches)) == list(range(640))
    inputs = [sentences.inputs(rows) for rows in batches]
    assert sum(batch["token_ids"].size for batch in inputs) < 1.15 * lengths.sum()
    assert sum(batch["segment_ids"].sum() for batch in inputs) == (lengths - 3).sum()


def test_pairs_with_bare_quotation_marks_are_read(tmp_path):
    rows = '\ufeffQuality\tid\t#1 String\t#2 String\n1\t7\t"Go on," he said.\t"He said go on.\n'
    rows += '0\t8\tIt rained.\tIt was "dry".\n'
    for name in ("train.tsv", "dev.tsv"):
        (tmp_path / name).write_text(rows)
    train, _ = texts.load(flags.parse(["--model-type=Bert", f"--data-input-path={tmp_path}"]), tmp_path)
    assert (train.columns[0][0], train.columns[1][0], train.labels) == (
        '"Go on," he said.',
        '"He said go on.',
        ["1", "0"],
    )


@needs_shared
def test_mrpc_is_read_whole(tmp_path):
    train, dev = texts.load(flags.parse(["--model-type=Bert", f"--data-input-path={SHARED}/data/mrpc"]), tmp_path)
    assert (len(train.labels), len(dev.labels), len(train.columns)) == (3668, 408, 2)


def test_keras_refuses_several_machines(monkeypatch):
    cluster = {"cluster": {"workerpool0": ["a:1"], "workerpool1": ["b:1"]}, "task": {"type": "workerpool0", "index": 0}}
    monkeypatch.setenv("CLUSTER_SPEC", json.dumps(cluster))
    with pytest.raises(InputError, match="one machine, not 2"):
        runtime.start(flags.parse(["--data-name=mnist"]), matmul_heavy=False)
