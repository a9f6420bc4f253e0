"""The same printed losses give the same verdict in a watched job and in its log."""

import pytest

from probes import api

NAN, INF = float("nan"), float("inf")
FINISHED = "Training finished\n"


def printed(form, values=(0.9, 0.7, NAN, NAN)):
    return "".join(form.format(n=n, loss=loss) + "\n" for n, loss in enumerate(values, 1))


def trainer(*steps, quote=""):
    form = "{{'loss': ~{}~, 'grad_norm': ~{}~, 'epoch': ~{}~}}\n".replace("~", quote)
    return "".join(form.format(*step, n) for n, step in enumerate(steps, 1))


def lightning(metrics, values):
    form = "\rEpoch 0: 50%|#####     | {}/900 [00:01<00:01, 9.00it/s, v_num=0, {}]"
    return "".join(form.format(n, metrics.format(loss)) for n, loss in enumerate(values)) + "\n"


KERAS = (
    "Epoch {n}/4\n\x1b[1m1/8\x1b[0m ━━━━ \x1b[1m0s\x1b[0m 9ms/step - loss: {loss}\b\b\b\r"
    "\x1b[1m8/8\x1b[0m ━━━━ \x1b[1m0s\x1b[0m 2ms/step - acc: 0.5 - loss: {loss} - val_loss: nan"
)
AVERAGED_AWAY = trainer((1.9, 2.0), (0.0, NAN), (0.0, NAN))

DIVERGED = {
    "Trainer": AVERAGED_AWAY,
    "Trainer, quoted": trainer((1.9, 2.0), (0, NAN), (0, NAN), quote="'"),
    "Trainer, unfiltered": trainer((1.9, 2.0), (NAN, NAN), (NAN, NAN), quote="'"),
    "Trainer, with its summaries": AVERAGED_AWAY
    + "{'eval_loss': nan}\n{'train_runtime': 9.1, 'train_loss': 0.63, 'epoch': 3.0}\n"
    + "***** train metrics *****\n  train_loss               =       0.63\n",
    "Lightning": lightning("train_loss={}.0, val_loss=0.6", [1, NAN, NAN]),
    "Lightning, a bar longer than the output kept": lightning("loss_step={}", [1, NAN, NAN] * 200),
    "Keras": printed(KERAS, [0.9, NAN, NAN]),
    "Keras 2": printed("Epoch {n}/4\n8/8 [======] - 0s 2ms/step - loss: {loss} - mae: 0.4"),
    "plain": printed("step {n} loss {loss}"),
    "no step": printed("Loss = {loss}", [0.9, INF, -INF]),
    "only at the end": "final loss: nan\n",
    "tensor": printed("loss: tensor({loss}, grad_fn=<MeanBackward0>)"),
    "tensor of one element": printed("Epoch [{n}/4], Loss: tensor([{loss}])"),
    "numpy scalar": printed("{{'train/loss': np.float32({loss})}}"),
    "one word": printed("iter {n}\tTrainLoss\t{loss}"),
    "coloured": printed("step {n} \x1b[32mloss\x1b[0m=\x1b[31m{loss}\x1b[0m"),
    "ranks": printed("[rank1]: Iteration {n}, loss = {loss}"),
    "cost": printed("Cost after iteration {n}, cost {loss}"),
    "beside a time cost": printed("step {n} time cost 3.2 loss {loss}\ntime cost: 3.2"),
    "after a best one": printed("step {n} best_val inf loss {loss}") + "best val loss 0.7\n",
}
HEALTHY = {
    "Trainer, overflows that are skipped": trainer((1.9, 2.0), (0.05, NAN), (1.7, INF), (1.6, NAN)),
    "Trainer, a perfect fit": trainer((1.9, 2.0), (0.0, 0.0), (0.0, 0.0)),
    "Lightning, no validation set": lightning("val_loss=nan.0, train_loss={}", [0.9, 0.8, 0.7]),
    "Keras, no validation set": printed(KERAS, [0.9, 0.8, 0.7]),
    "dev": printed("epoch {n} dev_loss {loss} train_loss 0.5", [NAN] * 3),
    "held out, on its own line": printed("step {n} loss 0.5\neval/total_loss {loss}", [NAN] * 3),
    "best": printed("step {n} best train loss {loss}, loss 0.3", [INF] * 3),
    "a part": printed("step {n} loss 1,204.5 aux_loss {loss}", [NAN] * 3),
    "a perplexity that overflows": printed("step {n} loss 900.1\nppl {loss}", [INF] * 3),
    "recovered": printed("loss: tensor({loss})", [NAN, NAN, NAN, 0.5]),
    "restored": printed("step {n} loss {loss}") + "Restored the best model\ntest loss 0.7\n",
    "the last batch": printed("step {n} loss {loss}", [0.9, 0.7, NAN]),
    "a batch that is skipped": "loss is nan, skipping this batch\n",
    "settings": "max_loss: inf\ntarget_loss: -inf\nloss_scale: inf\n",
    "other words": "loss info: banana nan\ngloss nan\n" * 3,
}


@pytest.fixture
def verdicts(run, tmp_path):
    """Prints a text from a watched job, and explains it as a log. Returns both verdicts."""

    def both(text, status=0):
        (tmp_path / "job.log").write_bytes(text.encode())
        watched = run(["sh", "-c", f'printf %s "$(cat job.log)"; echo; exit {status}'])
        reports = (watched, api.explain(tmp_path / "job.log"))
        return [(report.outcome, [found.cause for found in report.findings]) for report in reports]

    return both


@pytest.mark.parametrize("text", DIVERGED.values(), ids=DIVERGED)
def test_diverged(verdicts, text):
    assert verdicts(text + FINISHED) == [("diverged", ["non-finite"])] * 2


@pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)
def test_healthy(verdicts, text):
    assert verdicts(text + FINISHED) == [("ok", [])] * 2


@pytest.mark.parametrize(
    ("error", "causes"),
    [
        ("KeyError: 'total'", ["exception", "non-finite"]),
        ("RuntimeError: CUDA error: device-side assert triggered", ["non-finite", "gpu-assert"]),
    ],
)
def test_one_bad_loss_before_an_exception(verdicts, error, causes):
    text = printed("step {n} loss {loss}", [0.9, 0.7, NAN]) + (
        "Traceback (most recent call last):\n"
        '  File "train.py", line 9, in <module>\n'
        "    loss = 0.5 * errors[name]\n"
        f"{error}\n"
    )
    assert verdicts(text, status=1) == [("error", causes)] * 2
