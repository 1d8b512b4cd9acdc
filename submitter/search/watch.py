"""What a supervisor holds about an active attempt besides the record, and how long it waits without news of one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from submit_trainer.runtime.reports import Report, Tally
from submitter import clock
from submitter.search.runner import Unreachable

_RESULT_SECONDS = 15  # how long a job that is ending waits for a result that is out of reach


@dataclass
class Watch:
    tally: Tally
    recorded: set[Report] = field(default_factory=set)  # by an earlier supervisor; the runner will give them again
    is_attached: bool = False  # the runner has started or found it
    was_polled: bool = False
    silence: Unreachable | None = None  # why the latest poll brought no news
    silent_since: float = 0.0

    def note_silence(self, silence: Unreachable) -> None:
        if self.silence is None:
            self.silent_since = clock.now()
        self.silence = silence

    @property
    def may_have_a_machine(self) -> bool:
        return self.silence is None or self.silence.has_machine


def reason_to_give_up(watches: Sequence[Watch], *, is_ending: bool) -> str | None:
    """Why the job should be interrupted, if one of its attempts has been out of reach for too long."""
    has_machines = any(watch.may_have_a_machine for watch in watches)
    for watch in watches:
        if watch.silence is None:
            continue
        if is_ending and not watch.may_have_a_machine:
            # Only its result is missing. The job first sees every other machine go, and then waits just briefly.
            if not has_machines and clock.now() >= watch.silent_since + _RESULT_SECONDS:
                return f"No machine is running, but a finished trial's result is out of reach: {watch.silence}"
        elif clock.now() >= watch.silent_since + watch.silence.patience:
            return str(watch.silence)
    return None
