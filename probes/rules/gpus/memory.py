"""A GPU whose memory keeps rising, and what held the memory of one that ran out."""

import math
from dataclasses import dataclass

from probes.analysis.gpus import possible_devices, rising_devices
from probes.analysis.trend import Trend
from probes.evidence.gpus import Device
from probes.evidence.growth import GrowthProbe, Holder
from probes.evidence.process import Process
from probes.evidence.report import Finding
from probes.registry.rule import Claim, rule
from probes.rules.context import Context, to_finding
from probes.rules.growth.context import GrowthContext, locations_of
from probes.rules.growth.holders import retained_objects, retained_unweighed
from probes.support.units import counted, duration, size

# A container that the job adds to is to blame once it has this many items, and this share of the
# tensors. Fewer may be the parts of one step.
_MIN_ITEMS, _MIN_SHARE = 8, 0.25
_MAX_HOLDERS = 3


@dataclass
class DeviceGrowthContext(Context):
    device: Device
    trend: Trend
    probe: GrowthProbe

    def finding(self, claim: Claim) -> Finding:
        return to_finding(claim, claim.related, "device")


@rule(DeviceGrowthContext, 10)
def retained_on_device(context: DeviceGrowthContext) -> Claim | None:
    """With no holder there is no finding: an allocator's cache grows too, and so may other jobs."""
    device, trend = context.device, context.trend
    on_host = GrowthContext(context.evidence, trend, context.probe)
    has_room = device.memory - trend.last >= trend.gain
    if has_room and on_host.top_holder and on_host.is_put_to_use(on_host.top_holder):
        return None
    claim = retained_objects.check(on_host) or retained_unweighed.check(on_host)
    if not claim:
        return None
    claim.summary = f"On GPU {device.index}, {claim.summary[0].lower()}{claim.summary[1:]}"
    outlook = f"{size(trend.rate)} a second"
    if not context.evidence.end or not context.evidence.end.status:
        left = duration(max(device.memory - trend.last, 0) / trend.rate)
        outlook += f", which leaves about {left} until its {size(device.memory)} are full"
    claim.evidence.insert(
        0,
        f"The device's memory rose steadily from {size(trend.first)} to {size(trend.last)} in "
        f"{duration(trend.seconds)}: {outlook}.",
    )
    if not context.evidence.end:  # it may be something that the job is still loading
        claim.confidence = "likely"
    claim.facts |= {"device": device.uuid, "rate": round(trend.rate)}
    return claim


def add_holders(claim: Claim, context: Context, process: Process) -> None:
    """Adds to a failed allocation what held the memory, and whether earlier steps had left it."""
    gpus = context.evidence.gpus
    for device in possible_devices(gpus):
        if device.others and claim.facts.get("reading") == "other-processes":
            claim.evidence.append(
                f"Processes outside the job held {size(device.others)} of {device.title}."
            )
    at_the_end: list[Holder] = []
    grown: list[Holder] = []
    for census in gpus.censuses if gpus else ():
        if census.probe.process.pid == process.pid:
            if census.device is None:
                at_the_end += census.probe.holders
            else:
                grown += [holder for holder in census.probe.holders if _fits(holder, census.probe)]
    heaviest = sorted(at_the_end, key=lambda holder: -holder.bytes)[:_MAX_HOLDERS]
    for holder in heaviest:
        graphs = ", and their autograd graphs" if holder.gained_graph_nodes > 1 else ""
        claim.evidence.append(f"`{holder.path}` held {size(holder.bytes)} of tensors{graphs}.")
    if claim.facts.get("reading") in ("one-request", "other-processes"):
        return
    # Only PyTorch's own allocator gives figures. Without them, it is a whole device that was full.
    smallest = min((device.memory for device in possible_devices(gpus)), default=0)
    allocated = claim.facts.get("allocated") or smallest or math.inf
    kept = [holder for holder in at_the_end if _is_kept(holder, allocated)]
    if grown and rising_devices(gpus, 0.0):
        _blame(claim, grown[0])
    elif kept:
        _blame(claim, kept[0])


def _fits(holder: Holder, probe: GrowthProbe) -> bool:
    """Whether a holder gained enough to account for the device's rise. A graph can't be weighed."""
    return holder.gained_bytes >= _MIN_SHARE * probe.gained or holder.gained_graph_nodes > 1


def _is_kept(holder: Holder, allocated: float) -> bool:
    is_heavy = holder.bytes >= _MIN_SHARE * allocated or holder.gained_graph_nodes > holder.items
    return bool(holder.added_at) and holder.items >= _MIN_ITEMS and is_heavy


def _blame(claim: Claim, holder: Holder) -> None:
    what = "tensors"
    claim.advice = "Keep only what is needed: move it to the host with .cpu(), or let go of it."
    if holder.gained_graph_nodes > 1:
        what = "tensors with their autograd graphs"
        claim.advice = "Keep tensor.item() or tensor.detach() instead."
    items = f", in {counted(holder.items, 'item')}" if holder.items else ""
    claim.summary += f" `{holder.path}` keeps {what} from earlier steps{items}."
    claim.facts |= {"reading": "kept-tensors", "holder": holder.path}
    claim.related = locations_of([*holder.added_at[:1], *holder.defined])
