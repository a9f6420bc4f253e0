"""What Lightning, DeepSpeed, Hugging Face's Trainer, Hydra and Weights & Biases print."""

from probes.registry.pack import Pack
from probes.registry.phrase import Phrase

PACK = Pack(
    program_names=("accelerate", "deepspeed"),
    phrases=(
        Phrase("start", r"^GPU available: (?:True|False)"),
        Phrase(
            "member", r"Initializing distributed: GLOBAL_RANK: \d+, MEMBER: \d+/(?P<world>\d{1,6})"
        ),
        Phrase("success", r"`Trainer\.fit` stopped: "),
        Phrase(
            "exit",
            r"\[rank: (?P<rank>\d{1,6})\] Child process with PID (?P<pid>\d{1,9}) terminated "
            r"with code (?P<status>-?\d{1,3})",
        ),
        Phrase("teardown", r"Forcefully terminating all other processes"),
        Phrase("signal", r"\[rank: \d+\] Received (?P<signal>SIGTERM)", "fatal"),
        Phrase("teardown", r"SIGTERMException|\] Killing subprocess \d+"),
        Phrase("exit", r"\] exits with return code = (?P<status>-?\d{1,3})"),
        Phrase("success", r"\] Process \d+ exits successfully\."),
        Phrase("non-finite", r"Current loss scale already at minimum|Minimum loss scale reached"),
        Phrase("success", r"^\{'train_runtime': "),
        Phrase("closing", r"^wandb: |^COMET [A-Z]+: |^\[neptune\] "),
        Phrase("closing", r"\] - Output dir: |\] - Closing (?:loggers|wandb)"),
        Phrase("ignored", r"^Retry attempt failed:$"),
        Phrase("exit", r"^Error executing job with overrides: "),
        Phrase("exit", r"Waiting for W&B process to finish\.\.\. \(failed (?P<status>\d{1,3})\)"),
    ),
)
