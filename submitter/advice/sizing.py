"""From measured use to a verdict, and from a verdict to a machine."""

from dataclasses import dataclass

from submitter.job import cost, hardware
from submitter.job.figures import Sizing
from submitter.job.model import DEFAULT_REGION, Accelerator, Job
from submitter.job.program import Trainer

TARGET_PERCENT = 70
_LOW_PERCENT, _HIGH_PERCENT = 55, 88  # a machine whose use lies between them is the right one
_IDLE_GPU_PERCENT = 5
_SLOWER_THAN_A100 = (hardware.T4, hardware.P4, hardware.V100, "NVIDIA_L4")
_USABLE_MEMORY = 0.6  # Vertex's agents can take the rest on a small machine


@dataclass(frozen=True)
class Use:
    cpu_percent: float
    cores: int
    peak_memory_bytes: int
    gpu_percent: float | None = None

    @property
    def busy_cores(self) -> float:
        return self.cpu_percent * self.cores / 100

    @property
    def gpu_is_idle(self) -> bool:
        return self.gpu_percent is not None and self.gpu_percent < _IDLE_GPU_PERCENT

    @property
    def verdict(self) -> Sizing:
        """A GPU is the dear part, so where there is one it decides."""
        percent = self.cpu_percent if self.gpu_percent is None else self.gpu_percent
        if percent >= _LOW_PERCENT:
            return "saturated" if percent > _HIGH_PERCENT else "right"
        feeding = self.gpu_percent is not None and not self.gpu_is_idle
        return "waiting_on_input" if feeding or self.busy_cores < 0.5 else "too_large"


@dataclass(frozen=True, order=True)
class _Offer:
    """A machine at its price. Offers sort best first."""

    priced_elsewhere: bool  # such a price would undercut the region's own
    budgeted_usd: float  # so an estimate beats a listed price only by more than its margin
    usd: float
    text: str


def _priced(job: Job, machine: str, accelerator: Accelerator | None, prices: cost.Prices) -> _Offer | None:
    other = Job(machine=machine, accelerator=accelerator, disk=job.primary.disk, region=job.region)
    rate = cost.rate(other, prices)
    if rate.usd is None or rate.budgeted_usd is None:
        return None
    gpus = f" with {accelerator.count} {hardware.short_name(accelerator.type)}" if accelerator else ""
    price = f"{'an estimated ' if rate.estimated else ''}${rate.usd:.2f} an hour"
    where = "" if rate.regional else f" (going by {DEFAULT_REGION})"
    return _Offer(not rate.regional, rate.budgeted_usd, rate.usd, f"{machine}{gpus} at {price}{where}")


def _takes(machine: hardware.Machine, accelerator: Accelerator | None) -> bool:
    if accelerator is None:
        return not machine.needs_gpus
    return accelerator.count in machine.gpus.get(accelerator.type, ())


def _offers(job: Job, use: Use, cpus: float, accelerator: Accelerator | None, prices: cost.Prices) -> list[_Offer]:
    fitting = [
        machine.name
        for machine in hardware.MACHINES.values()
        if machine.cpus >= cpus
        and machine.memory_gb * 2**30 * _USABLE_MEMORY >= use.peak_memory_bytes
        and _takes(machine, accelerator)
    ]
    return list(filter(None, (_priced(job, name, accelerator, prices) for name in fitting)))


def _cheapest(job: Job, use: Use, cpus: float, accelerator: Accelerator | None, prices: cost.Prices) -> _Offer | None:
    return min(_offers(job, use, cpus, accelerator, prices), default=None)


def next_step(job: Job, use: Use, prices: cost.Prices) -> str:
    pool, verdict = job.primary, use.verdict
    now = _priced(job, pool.machine, pool.accelerator, prices)
    current = now.text if now else f"{pool.machine}, whose price is unknown"
    cpus = hardware.MACHINES[pool.machine].cpus if pool.machine in hardware.MACHINES else use.cores
    accelerator = None if use.gpu_is_idle else pool.accelerator
    needed = use.busy_cores * 100 / TARGET_PERCENT
    if pool.accelerator and use.gpu_percent is None and verdict != "waiting_on_input":
        alone = _cheapest(job, use, needed, None, prices)
        return (
            f"There is no GPU here, so this says little about {current}; `submit status` shows a Vertex run's GPU use."
            + (f" Without a GPU, {alone.text} would fit." if alone else "")
        )
    if verdict == "saturated":
        return _grow(job, use, cpus, current, prices)
    if verdict == "waiting_on_input" and use.gpu_percent is not None and use.cpu_percent > _HIGH_PERCENT:
        larger = _cheapest(job, use, 2 * cpus, accelerator, prices)
        otherwise = f", or use {larger.text}" if larger else ""
        return f"The CPU cannot feed the GPU. Prepare the input ahead of time{otherwise}."
    advice = []
    if verdict == "waiting_on_input":
        advice.append("Read ahead, or stage the data in the job's region; a faster machine would only wait faster.")
    if use.gpu_is_idle:
        advice.append("The GPU is idle: drop it, or run `submit doctor`.")
    advice.append(_move_or_keep(job, use, _offers(job, use, needed, accelerator, prices), now, current))
    return " ".join(advice)


def _move_or_keep(job: Job, use: Use, offers: list[_Offer], now: _Offer | None, current: str) -> str:
    """`now` is the job's own machine, if its price is known, and `current` describes it."""
    fit = min(offers, default=None)
    if fit and now and now in offers and now.usd < fit.usd:
        fit = now  # it lost only by its margin, which is no reason to move to a dearer machine
    if fit is None or fit == now:
        more = " More parallel trials finish a search sooner at the same total price." if job.search else ""
        return f"Keep {current}: nothing cheaper fits.{more}"
    is_too_small = now and fit.usd > now.usd
    why = f", which is too small for {use.busy_cores:.1f} busy cores and this memory" if is_too_small else ""
    return f"Use {fit.text}, instead of {current}{why}."


def _grow(job: Job, use: Use, cpus: int, current: str, prices: cost.Prices) -> str:
    pool = job.primary
    if use.gpu_percent is not None and pool.accelerator:
        has_a_faster = pool.accelerator.count == 1 and pool.accelerator.type in _SLOWER_THAN_A100
        faster = _priced(job, "a2-highgpu-1g", Accelerator(type="A100"), prices) if has_a_faster else None
        return f"The GPU is fully used on {current}." + (f" To finish sooner, try {faster.text}." if faster else "")
    larger = _cheapest(job, use, 2 * use.cores if cpus <= use.cores else cpus + 1, None, prices)
    options = [f"use {larger.text}"] if larger else []
    if isinstance(pool.program, Trainer) and (gpu := _cheapest(job, use, 4, Accelerator(type="T4"), prices)):
        options.append(f"add a GPU ({gpu.text})")
    options.append("run more parallel trials" if job.search else "add workers, each at the present price")
    return f"It uses all {use.cores} cores here; the job asks for {current}. To finish sooner, {', or '.join(options)}."
