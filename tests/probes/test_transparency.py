"""The job must not be able to tell, nor its user, that the harness is there."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios

import psutil
import pytest

from probes.store import folder
from tests.support import wait_for

PYTHON = sys.executable


@pytest.mark.parametrize(
    "name",
    [
        "describe_self",
        "fail_in_a_thread_and_then_in_main",
        "fail_in_a_future",
        "faults_on_purpose",
        "own_faulthandler",
    ],
)
def test_output_and_status_are_as_without_us(start, repro, scenario, name):
    command = scenario("manners", name).command
    bare = start(*command)
    output, errors = bare.communicate()
    watched = repro("run", "--", *command)
    assert watched.stdout == output
    assert watched.returncode == bare.returncode
    theirs = [line for line in errors.splitlines() if "hread 0x" not in line]
    assert [line for line in watched.stderr.splitlines() if "hread 0x" not in line][
        : len(theirs)
    ] == theirs


def test_our_hooks_take_whatever_the_originals_do(start, repro, scenario):
    command = scenario("manners", "misuse_the_hooks").command
    watched = repro("run", "--", *command)
    assert (watched.stdout, watched.stderr) == start(*command).communicate()


def test_a_healthy_job_leaves_no_word_and_no_file(repro, tmp_path):
    done = repro("run", "--", PYTHON, "-c", "print(1)")
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")
    assert list(tmp_path.iterdir()) == []


def test_large_binary_data_passes_both_ways(repro):
    data = os.urandom(1 << 20) * 64
    done = repro("run", "--", "cat", input=data, text=False)
    assert (done.returncode, done.stdout == data) == (0, True)


def test_a_closed_pipe_ends_the_job_as_usual(start_repro):
    harness = start_repro("run", "--", "yes")
    harness.stdout.readline()
    harness.stdout.close()
    harness.stderr.close()
    assert harness.wait() == -signal.SIGPIPE


def test_the_reader_sees_the_job_close_its_output(start_repro):
    harness = start_repro("run", "--", PYTHON, "-c", "import os; os.close(1); os.read(0, 1)")
    assert harness.stdout.read() == ""
    assert harness.poll() is None


def test_inherited_descriptors_reach_the_job(start_repro):
    reading, writing = os.pipe()
    start_repro(
        "run", "--", PYTHON, "-c", f"import os; os.write({writing}, b'hi')", pass_fds=[writing]
    )
    os.close(writing)
    with open(reading, "rb") as pipe:
        assert pipe.read() == b"hi"


def test_the_jobs_own_sitecustomize_runs_and_our_packages_are_unseen(repro, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MARK = 'theirs'")
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    job = """if True:
        import importlib.util as u, sitecustomize, sys
        found = [name for name in ('engine', 'probes', 'stress', 'repro') if u.find_spec(name)]
        print(sitecustomize.MARK, found, '_repro_agent' in sys.modules)
    """
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = repro("run", "--", tmp_path / "env/bin/python", "-c", job, env=variables)
    assert done.stdout == "theirs [] True\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
@pytest.mark.parametrize("aim", ["harness", "group", "every process"])
def test_a_schedulers_signal_arrives_once(start_repro, scenario, number, aim):
    harness = start_repro("run", "--", *scenario("manners", "count_signals").command)
    assert harness.stdout.readline() == "ready\n"
    supervisor = psutil.Process(harness.pid)
    wait_for(lambda: len(supervisor.children()) > 1, "the relay's witness")
    if aim == "group":
        os.killpg(harness.pid, number)
    else:
        others = supervisor.children() if aim == "every process" else []
        for pid in [harness.pid, *(other.pid for other in others)]:
            os.kill(pid, number)
    assert harness.stdout.readline() == f"{number.name}\n"
    harness.send_signal(signal.SIGUSR2)  # relayed after any second copy would have been
    assert (harness.stdout.read(), harness.wait()) == ("SIGUSR2\n", 0)


@pytest.mark.parametrize("pattern", ["count_signals", "python", "repro run"])
def test_a_signal_for_each_matching_command_line_arrives_once(start_repro, scenario, pattern):
    harness = start_repro("run", "--", *scenario("manners", "count_signals").command)
    assert harness.stdout.readline() == "ready\n"
    supervisor = psutil.Process(harness.pid)
    job = next(child for child in supervisor.children() if "count_signals" in child.cmdline())
    for process in (supervisor, job):
        if pattern in " ".join(process.cmdline()):
            os.kill(process.pid, signal.SIGUSR1)
    assert harness.stdout.readline() == "SIGUSR1\n"
    harness.send_signal(signal.SIGUSR2)  # relayed after any second copy would have been
    assert (harness.stdout.read(), harness.wait()) == ("SIGUSR2\n", 0)


class Terminal:
    def __init__(self, start, *command):
        self.master, slave = pty.openpty()
        self.resize(24, 80)
        self.process = start(
            *command,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            env=os.environ | {"PS1": "prompt> ", "TERM": "xterm"},
        )
        os.close(slave)
        self.unread = b""

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.master], [], [], 60)[0], self.unread
            self.unread += os.read(self.master, 4096)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()


def test_a_terminal_keeps_its_size_colours_and_debugger(start):
    job = """if True:
        import os
        print('\\x1b[31mred\\r', os.get_terminal_size().columns, [os.isatty(n) for n in range(3)])
        rate = 6
        breakpoint()
        pass
    """
    terminal = Terminal(start, PYTHON, "-m", "repro", "run", "--", PYTHON, "-c", job)
    terminal.expect("\x1b[31mred\r 80 [True, True, True]")
    terminal.expect("(Pdb)")
    terminal.type("p rate * 7\n")
    terminal.expect("42")
    terminal.type("c\n")
    assert terminal.process.wait() == 0


def test_resize_ctrl_c_and_ctrl_z_work_under_a_shell(start, scenario):
    terminal = Terminal(start, "bash", "--norc", "-i")
    terminal.expect("prompt> ")
    terminal.type(
        " ".join([PYTHON, "-m repro run --", *scenario("manners", "count_signals").command]) + "\n"
    )
    terminal.expect("ready")
    terminal.resize(30, 100)
    terminal.expect("SIGWINCH")
    terminal.type("\x03")
    terminal.expect("SIGINT")
    terminal.type("\x1a")
    assert "SIGINT" not in terminal.expect("Stopped")
    terminal.type("kill -USR2 %1; fg; echo status=$?\n")
    assert "SIGINT" not in terminal.expect("status=0")


def test_ctrl_c_gives_130_and_is_not_called_a_bug(start, tmp_path):
    job = "print('ready', flush=True); input()"
    terminal = Terminal(
        start, PYTHON, "-m", "repro", "run", "--out", "out", "--", PYTHON, "-c", job
    )
    terminal.expect("ready")
    terminal.type("\x03")
    terminal.expect("the evidence is in")
    report = folder.read_report(tmp_path / "out")
    assert (terminal.process.wait(), report.outcome) == (-signal.SIGINT, "killed")
    assert report.findings[0].facts["killer"] == "the terminal"


def test_output_that_was_just_redirected_is_not_recorded(run):
    report = run(
        "import os\n"
        "shown, hidden = os.dup(1), os.open('private', os.O_WRONLY | os.O_CREAT)\n"
        "for _ in range(50):\n"
        "    os.write(1, b'shown'); os.dup2(hidden, 1); os.write(1, b'DATA'); os.dup2(shown, 1)"
    )
    assert report.output == "shown" * 50


def test_a_managers_pool_can_proxy_a_result_that_is_not_ready(run):
    report = run(
        "import multiprocessing, time\n"
        "with multiprocessing.get_context('fork').Manager() as manager:\n"
        "    pool = manager.Pool(1)\n"
        "    print(pool.apply_async(time.sleep, [0.3]).get())\n"
        "    pool.terminate()"
    )
    assert (report.outcome, report.output) == ("ok", "None\n")
