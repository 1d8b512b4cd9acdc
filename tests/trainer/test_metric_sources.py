"""Reading metrics from what programs really print and write."""

import json
import math
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboardX import SummaryWriter

from submit_trainer.runtime.metrics import records
from submit_trainer.runtime.metrics.listener import MetricListener
from submit_trainer.runtime.metrics.source import WHOLE_REPORTS, Places
from submit_trainer.runtime.reports import Report, Series


def listen(folder, **settings):
    return MetricListener({"m": settings}, Places(folder, None), "1")


def taken(listener, *, at_end=False):
    while listener.sources[0].read(has_ended_well=at_end):
        pass
    return [(int(entry["global_step"]), float(entry["m"])) for entry in listener.take()]


def heard(pattern, *chunks):
    listener = listen(None, pattern=pattern)
    assert list(listener.overhear(chunks)) == list(chunks)
    listener.read_the_rest(True, lambda: False)
    return listener


@pytest.mark.parametrize(
    ("pattern", "output", "expected"),
    [
        (r"acc: ([0-9.]+)", "\x1b[1macc\x1b[0m: \x1b[32m0.5\x1b[0m\nacc: 0.75.", [(1, 0.5), (2, 0.75)]),
        (r"acc: (\S+)$", "acc: 0.5\r\nacc: 0.5\r\n", [(1, 0.5), (2, 0.5)]),
        (r"acc=([\d.]+)", "\r1% acc=0.1\r2% acc=0.1\b\b\r3% acc=0.2\n", [(1, 0.1), (2, 0.2)]),
        (r"loss=([0-9.]+)", "loss=1e-05 val_loss=9\nloss=2.5E+3 elapsed\n", [(1, 1e-05), (2, 2500)]),
        (r"(?P<step>\d+): (\S+)", "10: 1,234.5\n20: 93%\n30: 0,5\n", [(10, 1234.5), (20, 93), (30, 0.5)]),
        (r"(?P<value>\S+) at (?P<step>\d+)", "1 at 1\n2 at 2\n3 at 1\n4 at 2\n", [(1, 1), (2, 2), (3, 3), (4, 4)]),
        (
            r"e=([0-9.]+)",
            "e=24,291,123.5\ne=0,75\ne=1.5D-03\ne=3, 4\n",
            [(1, 24291123.5), (2, 0.75), (3, 0.0015), (4, 3)],
        ),
        (r"e=(\S+)", "e=tensor(0.5,\ne=[0.25]\ne=0.9\b\b\b\b\be=0.1\n", [(1, 0.5), (2, 0.25), (3, 0.9), (4, 0.1)]),
        (r"loss:\s*(\d+)", "loss:\n12\n", []),
        (r"(?<=précision )(\S+)", "précision 0.5\n", [(1, 0.5)]),
    ],
)
@given(size=st.integers(1, 40))
def test_printed_lines_however_they_are_cut(pattern, output, expected, size):
    data = output.encode()
    assert taken(heard(pattern, *(data[start : start + size] for start in range(0, len(data), size)))) == expected


def test_a_pattern_for_digits_still_sees_a_run_diverge():
    (first, last) = taken(heard(r"loss: ([0-9.]+)", b"loss: 0.5 (inference)\ninf steps left\nloss: nan\n"))
    assert first == (1, 0.5) and math.isnan(last[1])


def test_a_flood_is_thinned_but_keeps_what_decides_the_value():
    values = [n % 1000 for n in range(200_000)]
    values[77_777], values[88_888], values[-1] = 5000, -5, 123
    listener = heard(
        r"(\S+)", *(f"{value}\n".encode() for value in values[:10]), "\n".join(map(str, values[10:])).encode()
    )
    reports = taken(listener)
    assert len(reports) <= WHOLE_REPORTS + 3 and listener.sources[0].was_thinned
    assert {(77_778, 5000), (88_889, -5)} <= set(reports) and reports[-1] == (200_000, 123)


def test_a_group_that_holds_no_number_is_shown():
    assert heard(r"acc (\S+)", b"acc high\n").sources[0].why_silent().endswith("| high")


FILES = {
    "json": ('{\n "eval": {"m": 0.5},\n "step": 7\n}', "eval.m", [(7, 0.5)]),
    "a dot in the name": ('{"val.acc": {"top.1": "0.5"}}', "val.acc.top.1", [(1, 0.5)]),
    "a history": ('{"m": [0.25, 0.5]}', "m", [(1, 0.25), (2, 0.5)]),
    "an index": ('{"m": [0.25, 0.5]}', "m.-1", [(1, 0.5)]),
    "records": ('{"log": [{"m": 1, "step": 5}, {"x": 2}, {"m": 3, "step": 9}]}', "log.m", [(5, 1), (9, 3)]),
    "json lines": ('{"m": 1}\n{"m": null}\n{"m": true}\n\n{"m": 25}', "m", [(1, 1), (2, 25)]),
    "a bare number": ("0.125", "m", [(1, 0.125)]),
    "sparse csv": ("epoch,m,other\r\n1,,9\r\n1,0.25,\r\n2,,8\r\n2,0.75,", "m", [(1, 0.25), (2, 0.75)]),
    "padded csv": ("   epoch,   metrics/m\n       3,      0.25\n", "metrics/m", [(3, 0.25)]),
    "european csv": ("\ufeffnote;m\nx;0,25\n", "m", [(1, 0.25)]),
    "quoted csv": ('note,m\n"two\n7,7",0.25\n', "m", [(1, 0.25)]),
    "r's row names": ('"epoch"\t"m"\n"1"\t3\t0.25\n', "m", [(3, 0.25)]),
    "a second table": ("epoch,m,a\n1,0.5,9\nepoch,a,m\n2,8,0.25\n", "m", [(1, 0.5), (2, 0.25)]),
    "one column": ("m\n0.25\nm\n0.75\n", "m", [(1, 0.25), (2, 0.75)]),
    "numpy's header": ("# step\tm\n1.0e+01\t2.5e-01\n", "m", [(10, 0.25)]),
    "mlflow": ("1766690000000 0.25 0\n1766690000001 1e-05 1\n", "m", [(0, 0.25), (1, 1e-05)]),
}


@pytest.mark.parametrize(("text", "key", "expected"), FILES.values(), ids=FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("stride", [1, 10_000])
def test_a_file_gives_each_value_once_however_slowly_it_is_written(tmp_path, text, key, expected, encoding, stride):
    listener, data, reports = listen(tmp_path, file="out", key=key), text.encode(encoding), []
    for start in range(0, len(data), stride):
        with (tmp_path / "out").open("ab") as file:
            file.write(data[start : start + stride])
        reports += taken(listener)
    assert reports + taken(listener, at_end=True) == expected


def rewrite(path, text):
    before = path.stat().st_mtime_ns if path.exists() else 0
    path.write_text(text)
    os.utime(path, ns=(0, max(before + 1, path.stat().st_mtime_ns)))  # the clock may not have moved


@pytest.mark.parametrize(
    "versions",
    [
        ['{"m": 1}', '{"m": 2}\n', "", '{"m": 3}'],
        ['{"m": [1]}', '{"m": [1, 2', '{"m": [1, 2, 3]}'],
        ["m\n1\n", "a,m\n", "a,m\n,1\n0,2\n", "a,m,z\n,1,\n0,2,\n,3,\n"],
    ],
)
def test_a_file_that_is_written_again_gives_only_its_news(tmp_path, versions):
    listener, reports = listen(tmp_path, file="out"), []
    for text in versions:
        rewrite(tmp_path / "out", text)
        reports += taken(listener)
    assert reports + taken(listener, at_end=True) == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('{"m": 9}', None, []),
        ('{"m": 9}', '{"m": 9}', [9]),
        ("m\n9\n", "m\n9\n1\n", [1]),
        ("m\n9\n8\n", "m\n1\n", [1]),
        ('[{"m": 9}]', '[{"m": 9}, {"m": 1}]', [1]),
        ("m\n" + "9\n" * 10**6, "m\n" + "9\n" * 10**6 + "1\n", [1]),
    ],
    ids=range(6),
)
def test_what_an_earlier_run_left_is_not_this_trials(tmp_path, old, new, expected):
    rewrite(tmp_path / "out", old)
    listener = listen(tmp_path, file="out")
    if new:
        rewrite(tmp_path / "out", new)
    assert [value for _, value in taken(listener, at_end=True)] == expected
    assert new or "was there before" in listener.sources[0].why_silent()


def test_a_wrong_key_or_name_is_told_with_what_is_there(tmp_path):
    wrong_key, wrong_name = listen(tmp_path, file="out/a.json", key="los"), listen(tmp_path, file="a.json")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a.json").write_text(json.dumps({"time": 3, "eval": {"loss": 1}}))
    assert taken(wrong_key, at_end=True) == taken(wrong_name, at_end=True) == []
    assert "It has eval.loss, time" in wrong_key.sources[0].why_silent()
    assert "out/a.json" in wrong_name.sources[0].why_silent()


def test_a_huge_file_is_refused_and_a_pipe_is_never_opened(tmp_path):
    listener = listen(tmp_path, file="*")
    os.mkfifo(tmp_path / "a pipe")
    (tmp_path / "huge").write_text("[")
    os.truncate(tmp_path / "huge", 100 * records.LARGEST_RECORD)
    assert taken(listener) == [] and "is over 32 MiB" in listener.sources[0].failure


def write_events(folder, *values, tag="val/m"):
    with SummaryWriter(str(folder)) as writer:
        for step, value in enumerate(values, 1):
            writer.add_scalar(tag, value, step)
    (file,) = folder.iterdir()
    return file


def test_an_event_file_is_read_as_it_grows_and_an_old_one_not_at_all(tmp_path):
    write_events(tmp_path / "work/old", 9)
    data = write_events(tmp_path / "made", 0.1, 0.9).read_bytes()
    listener, reports = listen(tmp_path / "work", tensorboard="val/m"), []
    for start in range(0, len(data), 7):
        with (tmp_path / "work/events.out.tfevents.1").open("ab") as file:
            file.write(data[start : start + 7])
        reports += taken(listener)
    assert reports == [(1, 0.1), (2, 0.9)] and listener.sources[0].doubt is None


def test_a_tag_in_two_runs_is_doubted_until_one_is_named(tmp_path):
    mixed, named, wrong = (listen(tmp_path, tensorboard=tag) for tag in ("loss", "validation/loss", "lost"))
    write_events(tmp_path / "train", 1, tag="loss")
    write_events(tmp_path / "validation", 2, tag="loss")
    assert (taken(named), named.sources[0].doubt) == ([(1, 2)], None)
    assert taken(mixed) and "`tensorboard: validation/loss`" in mixed.sources[0].doubt
    assert not taken(wrong) and "They have loss" in wrong.sources[0].why_silent()


@pytest.mark.slow
def test_tensorflows_own_events_are_read_without_importing_it(tmp_path):
    write = (
        "import tensorflow as tf\nwith tf.summary.create_file_writer('.').as_default(): tf.summary.scalar('m', 0.3, 4)"
    )
    read = """
import pathlib, sys
from submit_trainer.runtime.metrics.events import EventFile
print(list(EventFile(next(pathlib.Path().glob("*tfevents*"))).scalars()), "tensorflow" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", write], cwd=tmp_path, check=True, capture_output=True)
    assert subprocess.check_output([sys.executable, "-c", read], cwd=tmp_path, text=True) == "[('m', 4, 0.3)] False\n"


def test_a_reader_that_crashes_gives_up_and_lets_the_output_through(monkeypatch):
    monkeypatch.setattr("submit_trainer.runtime.metrics.printed.Printed.hear", lambda self, batch: 1 / 0)
    assert "ZeroDivisionError" in heard("(a)", b"a\n", b"b\n").sources[0].failure


@pytest.mark.parametrize("text", ["m\n0.5\nNA\n", '[{"m": 0.5}, {"m": null}]', '{"m": 0.5}\n{"m": 0.25,}\n'])
def test_a_last_report_that_is_no_number_is_not_passed_over_in_silence(tmp_path, text):
    listener = listen(tmp_path, file="out")
    (tmp_path / "out").write_text(text)
    assert taken(listener, at_end=True) == [(1, 0.5)] and listener.sources[0].unread


@pytest.mark.parametrize(("gap", "expected"), [(8e-6, None), (0.012, pytest.approx(0.012))])
def test_reports_that_were_read_in_one_batch_give_no_step_time(gap, expected):
    series = Series()
    for step in range(1, 7):
        series.add(Report("loss", step, 1.0, step * gap))
    assert series.seconds_per_step == expected
