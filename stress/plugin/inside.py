"""The pytest session inside a watched process: it runs one test and writes down its reports."""

import json
from collections.abc import Generator
from typing import Any

import pytest

PLUGIN_NAME = "isolated-session"

# For `python -c`. It finds modules, this one included, exactly as the outer session did.
START = (
    "import json, pathlib, sys; request = json.loads(pathlib.Path(sys.argv[1]).read_text()); "
    f"sys.path[:] = request['path']; from {__name__} import main; main(request)"
)


class OneTest:
    def __init__(self, request: dict[str, Any]) -> None:
        self.__name__ = PLUGIN_NAME
        self._request = request

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        """Keep the user's own options, but none that would redo the outer session's work."""
        self._config = config
        config.args = [self._request["file"]]
        vars(config.option).update(
            basetemp=self._request["basetemp"],
            # The session's reports and memory.
            xmlpath=None,
            htmlpath=None,
            report_log=None,
            log_file=None,
            cacheclear=False,
            lf=False,
            stepwise=False,
            # pytest-xdist, and the debugger.
            numprocesses=0,
            dist="no",
            tx=[],
            usepdb=False,
            trace=False,
            pyargs=False,
        )
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        # The output should be the test's own, and the list of failed tests the outer session's.
        config.pluginmanager.set_blocked("lfplugin")
        config.pluginmanager.set_blocked("nfplugin")
        config.option.verbose, config.option.no_header, config.option.no_summary = -2, True, True

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        return "", "", ""

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if item.nodeid == self._request["nodeid"]]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            print(report.longreprtext)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        plain = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        with open(self._request["reports"], "a") as reports:
            print(json.dumps(plain, default=repr), file=reports)


def main(request: dict[str, Any]) -> None:
    # The status is dropped: a test that merely fails says so in its reports.
    pytest.main(request["args"], plugins=[OneTest(request)])
