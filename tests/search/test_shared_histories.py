"""Random histories of a steered search that two machines fight over, in regions that are short of GPUs.

Either machine may be killed or fall asleep at any step, and their clocks disagree. TEST_HISTORIES and TEST_SEED apply.
"""

import contextlib
import os
import random
from collections import Counter
from dataclasses import replace

import pytest

from submitter import Job, Listener, Run, SubmitError, clock
from submitter.backends.vertex import steered
from submitter.google.clients import Google
from submitter.history import bucket_lease, bucket_record, shared_record
from submitter.job import placements
from submitter.job.ids import new_id
from submitter.job.state import Place, Placement
from tests.fakes import payloads
from tests.fakes.google import PROJECT
from tests.fakes.store import MemoryStore
from tests.fakes.world import LONGEST_START_UP, Killed, Weather, World
from tests.helpers import IMAGE, search

PRICES = {"us-central1": 3.6, "us-east1": 7.2, "europe-west4": 10.8}
CLIENTS = {}
CALM = Weather()


def trial_of(job):
    return int(job.request["labels"]["submit-trial"].partition("-")[0])


def usd(job, seconds):
    return seconds * PRICES[job.region] / 3600


class TwoMachines(World):
    """A process renews its leases as it sleeps, unless it is suspended. Once killed, it sends nothing."""

    leases, is_dead = (), False

    def step(self):
        if self.is_dead:
            raise Killed
        super().step()

    def kill(self):
        self.is_dead = True
        raise Killed

    def sleep(self, seconds):
        super().sleep(seconds)
        for lease in self.leases:
            if not lease._lock.locked() and clock.now() > lease._written_at + bucket_lease.RENEWAL_SECONDS:
                lease.renew()

    def pass_time(self, seconds):
        skew, self.skew = self.skew, 0
        super().pass_time(seconds)
        self.skew = skew


class History:
    def __init__(self, install, home, seed, seen):
        dice = self.dice = random.Random(seed)
        ways = {"preemption": dice.choice((0, 0.2)), "crashes": 0, "listing_delay": dice.choice((0, 20, 100))}
        world = self.world = install(TwoMachines(seed, **ways))
        world.before_each_create = self.check_a_create
        world.shortage = {region: dice.choice((0, 0.5, 1)) for region in list(PRICES)[:2]}
        world.vertex.regions_without_quota = {region for region in list(PRICES)[:2] if dice.random() < 0.25}
        self.seen, self.breaches, self.was_cancelled = seen, [], False
        self.stores = [MemoryStore(home / f"{seed}-{machine}") for machine in "ab"]
        self.skews = [0, dice.choice((0, 30, -30, 600, -600, 4000, -4000))]

        trials, fallback = dice.randint(1, 4), [{"region": region} for region in list(PRICES)[1:]]
        tuning = search(engine="steered", algorithm="random", max_trials=trials, parallel_trials=dice.randint(1, 3))
        self.budget = dice.choice((None, 3.0 * trials))
        keys = {"fallback": fallback, "max_wait": 600, "budget_usd": self.budget}
        self.job, run_id = Job(image=IMAGE, project=PROJECT, search=tuning | {"seed": 1}, **keys), new_id("job")
        places = [
            Place(Placement.of(job), PRICES[job.location], f"gs://in-{job.location}/jobs/{run_id}", {})
            for job in placements.all_placed(self.job)
        ]
        run = Run(run_id, self.job, "vertex", "queued", clock.now(), output=places[0].output, hourly_usd=3.6)
        self.run = replace(run, places=places, placement=places[0].placement, record_root="gs://in-us-central1/jobs")
        self.backend(0).records(self.run).bucket().save(self.run)
        for store in self.stores:
            store.save(self.run)

    def backend(self, machine):
        def connect(run, place=None):
            region = list(PRICES)[run.place if place is None else place]
            return CLIENTS.setdefault(region, Google(PROJECT, region))

        backend = steered.SteeredBackend(self.stores[machine], Listener())
        backend.connect = connect
        return backend

    def check_a_create(self, made):
        world, ledger = self.world, self.world.vertex.jobs.values()
        if len(world.live_jobs()) > self.job.search.parallel_trials:
            self.breaches.append("more jobs at once than parallel_trials")
        for other in (other for other in ledger if other is not made and trial_of(other) == trial_of(made)):
            fate = world.fates[other.name]
            was_left = other.free_seconds and fate.cancel_asked
            if not other.ended or not (fate.message == payloads.STOCKOUT or was_left):
                self.breaches.append("a duplicate job")
        worst = sum(usd(job, job.billed_seconds if job.ended else job.timeout + LONGEST_START_UP) for job in ledger)
        if self.budget and worst > self.budget + 1e-9:
            self.breaches.append("the budget would not hold if the supervisor died now")

    def process(self, machine, verb="follow", *, weather=CALM, killed_after=None, sleeps_after=None):
        world, outcome = self.world, None
        suspended = world.set_events_aside(), world.weather, world.skew, world.leases

        def fall_asleep():
            if world.is_sending_a_create:  # the one gap, which has a test of its own
                world.after(1, fall_asleep)
                return
            self.seen["sleeps"] += 1
            world.pass_time(self.dice.choice((0, 50, 5000)))
            self.random_process(1 - machine, may_sleep=False)

        world.weather, world.skew, world.leases = weather, self.skews[machine], []
        if killed_after:
            world.after(killed_after, world.kill)
        if sleeps_after:
            world.after(sleeps_after, fall_asleep)
        backend = self.backend(machine)
        backend._listener.note = lambda message: self.seen.update(["takeovers"] * ("taken the job over" in message))
        try:
            outcome = getattr(backend, verb)(self.stores[machine].get(self.run.id))
        except Killed:
            self.seen["kills"] += 1
        except SubmitError:
            self.seen["interruptions"] += 1
        world.forget_events()
        events, world.weather, world.skew, world.leases = suspended
        world.is_dead = False
        for steps, event in events.items():
            world.after(steps, event)
        return outcome

    def random_process(self, machine, *, may_sleep=True):
        dice = self.dice
        weather = dice.choice((CALM, CALM, Weather(lost_replies=0.2), Weather(refusals=0.2, storage_down=0.2)))
        verb = "cancel" if dice.random() < 0.06 else "follow"
        self.was_cancelled |= verb == "cancel"
        sleeps_after = dice.randint(1, 150) if may_sleep and dice.random() < 0.7 else None
        self.process(
            machine,
            verb,
            weather=weather,
            killed_after=dice.randint(151 if sleeps_after else 1, 400),
            sleeps_after=sleeps_after,
        )

    def describe(self):
        ledger, trials = self.world.vertex.jobs.values(), self.stores[0].get(self.run.id).trials
        lines = [f"skews {self.skews}, listing delay {self.world.vertex.listing_delay}, budget {self.budget}"]
        for job in ledger:
            where = f"{job.number} of trial {trial_of(job)} in {job.region} at {job.created}"
            lines.append(f"{where}, billed {job.billed_seconds}: {self.world.fates[job.name]}")
        return "\n".join([*lines, *(f"{trial.id}: {attempt}" for trial in trials for attempt in trial.attempts)])

    def play(self):
        for _ in range(4):
            self.random_process(self.dice.randrange(2))
            self.world.pass_time(self.dice.choice((0, 10, 100, 5000)))
        self.finish()

    def finish(self):
        run = self.process(self.dice.randrange(2), killed_after=50_000)
        assert not self.breaches
        assert run and run.finished, "it never ends"
        assert not self.world.live_jobs(), "a stray paid job"
        assert [self.process(machine, "refresh") for machine in (0, 1)] == [run, run], "the machines disagree"
        ledger, fates = list(self.world.vertex.jobs.values()), self.world.fates
        finished = {trial_of(job): fates[job.name].value for job in ledger if fates[job.name].state == "SUCCEEDED"}
        assert {t.id: t.value for t in run.trials if t.state == "succeeded"} == finished, "a finished trial is lost"
        billed, told = sum(usd(job, job.billed_seconds) for job in ledger), run.spend_usd(self.world.now)
        assert billed <= (self.budget or billed) + 1e-9
        # Nothing shows whether a job that was cancelled before it ran had been queued, so it is counted as starting.
        is_exact = not self.was_cancelled and not run.reason
        assert told == pytest.approx(billed) if is_exact else told >= billed - 1e-9
        regions = [list(PRICES).index(job.region) for job in ledger]
        assert regions == sorted(regions), "it went back to a placement that it had given up"
        if run.state == "succeeded" and not run.reason:
            assert len(run.trials) == self.job.search.max_trials
        self.seen.update(["histories", run.state, *(move.reason.split()[0] for move in run.moves)])


@pytest.fixture
def new_history(install_world, monkeypatch, tmp_path):
    take, worlds = bucket_lease.BucketLease.take, []

    def take_and_renew(lease):
        if is_taken := take(lease):
            worlds[-1].leases.append(lease)
        return is_taken

    def install(world):
        worlds.append(world)
        return install_world(world)

    monkeypatch.setattr(bucket_lease.BucketLease, "_keep_renewing", lambda lease: None)
    monkeypatch.setattr(bucket_lease.BucketLease, "take", take_and_renew)
    return lambda seed, seen: History(install, tmp_path, seed, seen)


def play(new_history, count):
    seen, first = Counter(), 100_000 * int(os.environ.get("TEST_SEED", 1))
    for seed in range(first, first + count):
        try:
            (history := new_history(seed, seen)).play()
        except AssertionError as error:
            error.add_note(f"in the history with the seed {seed}:\n{history.describe()}")
            raise
    return seen


@pytest.mark.slow
@pytest.mark.timeout(0 if "TEST_HISTORIES" in os.environ else 600)
def test_no_history_of_two_machines_makes_a_duplicate_job(new_history):
    seen = play(new_history, int(os.environ.get("TEST_HISTORIES", 60)))
    print(dict(seen))
    reasons_to_move = ("cannot", "Resources", "it")  # a quota refusal, a stockout and max_wait
    assert all(seen[kind] for kind in ("kills", "sleeps", "takeovers", "succeeded", "cancelled", *reasons_to_move))


def test_it_catches_a_supervisor_that_does_not_check_its_lease(new_history, monkeypatch):
    def save_whatever_others_wrote(record, run, *trials, **options):
        record._written.pop(run.id, None)
        save(record, run, *trials, **options)

    save = bucket_record.BucketRecord.save
    monkeypatch.setattr(bucket_record.BucketRecord, "save", save_whatever_others_wrote)
    monkeypatch.setattr(shared_record.SharedRecord, "confirm", lambda *_: None)
    with pytest.raises(AssertionError):
        play(new_history, 60)


def test_a_create_call_that_was_on_its_way_out_when_the_machine_slept_is_undone_on_waking(new_history):
    history = new_history(1, Counter())
    world = history.world
    world.shortage, world.vertex.regions_without_quota, history.skews = {}, set(), [0, 0]
    send, late = world.send, []

    def sleep_before_the_first_create(request):
        if "customJobs?" in request.url and request.method == "POST" and not late:
            late.append(None)
            world.pass_time(5000)
            assert history.process(1).finished
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(lambda: late.append(list(world.vertex.jobs.values())[-1]))
                return send(request)
        return send(request)

    world.send = sleep_before_the_first_create
    assert history.process(0).finished
    assert world.fates[late[1].name].cancel_asked <= late[1].created + 5
