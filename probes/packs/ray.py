"""How Ray reports a lost worker or node. Its list of potential root causes is only advice."""

from probes.registry.pack import Pack
from probes.registry.phrase import Phrase

PACK = Pack(
    program_names=("^ray::",),
    phrases=(
        Phrase(
            "oom-kill",
            r"killed due to (?:the node running low on memory|memory pressure \(OOM\))",
            "fatal",
        ),
        Phrase(
            "node-failure",
            r"has been marked dead because the detector has missed too many heartbeats",
            "fatal",
        ),
        Phrase(
            "node-failure",
            r"NodeDiedError: |The actor (?:is dead|died) because its node has died",
            "fatal",
        ),
        Phrase("preempted", r"the actor's node was preempted", "fatal"),
        Phrase("lost-worker", r"(?:ActorDiedError|RayActorError|WorkerCrashedError): "),
        Phrase("lost-worker", r"A worker died or was killed while executing a task"),
        Phrase(
            "launcher-failed",
            r"TrainingFailedError: The Ray Train run failed|TuneError: \('Trials did not complete",
        ),
        Phrase("signal", r"\*\*\* (?P<signal>SIG\w+) received at time=", "fatal"),
        Phrase("disk-full", r"OutOfDiskError: "),
    ),
)
