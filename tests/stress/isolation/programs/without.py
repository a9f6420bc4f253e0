"""without.py CALL,CALL COMMAND...: run a command where these system calls are forbidden."""

import errno
import os
import sys

from stress.isolation import seccomp

rules = [seccomp.Rule(int(n), [], seccomp.fail_with(errno.EPERM)) for n in sys.argv[1].split(",")]
os.close(seccomp.install(seccomp.program(rules, newest_call=1000)))
os.execvp(sys.argv[2], sys.argv[2:])
