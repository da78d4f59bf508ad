"""When a process counts as gone."""

import subprocess
import sys

import psutil

from tfguard.gpu import processes
from tools.testbed.kernel import wait_for

# Stays as a killed kernel is for a moment: its main thread has ended, and another has not.
HALF_ENDED = """
import ctypes, os, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0))).start()
ctypes.CDLL(None).pthread_exit(None)
"""


def test_a_process_lives_until_its_last_thread_has_let_go_of_its_files():
    with subprocess.Popen([sys.executable, "-c", HALF_ENDED], stdin=subprocess.PIPE) as child:
        identity, process = processes.identity(child.pid), psutil.Process(child.pid)
        wait_for(lambda: process.status() == psutil.STATUS_ZOMBIE)
        assert identity is not None
        assert processes.is_alive(identity)

        child.stdin.close()
        wait_for(lambda: not processes.is_alive(identity))
        assert process.status() == psutil.STATUS_ZOMBIE  # gone, though not yet reaped
