"""What a lab takes from the machine: a loopback network, a folder and child processes."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]
_LOCK_PORT = 16031


def find_program(name):
    return shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin:/usr/libexec")


class Site:
    """A 127.0.N.x network and a folder that no other lab uses. The lock is a bound port, so it ends with us."""

    def __init__(self):
        self._lock = socket.socket()
        self.net = next((net for net in range(20, 250) if self._claim(net)), None)
        if self.net is None:
            self._lock.close()
            raise RuntimeError("No free 127.0.N.x network. The lab needs Linux, where all of 127/8 is loopback.")
        # The name is fixed so that the next lab on this network clears up after a killed one.
        self.folder = Path(tempfile.gettempdir(), f"proxydeck-lab-{os.getuid()}-{self.net}")
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        self.folder.chmod(0o755)

    def _claim(self, net):
        try:
            self._lock.bind((f"127.0.{net}.254", _LOCK_PORT))
        except OSError:
            return False
        return True

    def host(self, number):
        return f"127.0.{self.net}.{number}"

    def close(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self._lock.close()


class Child:
    """A process that the kernel kills when this one dies, however that happens."""

    # The death signal follows the thread that forked, so every child comes from one that lasts.
    _spawner = ThreadPoolExecutor(1, "lab-spawner")

    def __init__(self, command, log, user=None, **options):
        become = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"] if user else []
        command = ["setpriv", *become, "--pdeathsig=KILL", "--", *map(str, command)]
        self.log = log
        with open(log, "ab") as output:
            options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **options}
            self.process = self._spawner.submit(subprocess.Popen, command, start_new_session=True, **options).result()

    @property
    def running(self):
        return self.process.poll() is None

    def failure(self, what):
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-25:])
        return RuntimeError(f"{what}. Its log ends:\n{tail}")

    def end(self, how=signal.SIGKILL):
        """Signal the process and wait for it. SIGKILL also takes its helpers, such as a state transfer's rsync."""
        if not self.running:
            return
        if how == signal.SIGKILL:
            os.killpg(self.process.pid, how)
        else:
            self.process.send_signal(how)
            self.process.send_signal(signal.SIGCONT)
        self.process.wait(60)


class Server:
    """The faults that nodes and proxies share."""

    _child = None

    @property
    def running(self):
        return self._child is not None and self._child.running

    def kill(self):
        """A crash."""
        if self._child:
            self._child.end()

    def thread_count(self):
        return len(os.listdir(f"/proc/{self._child.process.pid}/task"))

    def freeze(self):
        """Connections stay open and nothing answers."""
        self._child.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._child.process.pid, os.WSTOPPED | os.WNOWAIT)

    def stutter(self, seconds):
        """Stand still for a moment, as on a host that is short of memory."""
        self.freeze()
        time.sleep(seconds)
        self.thaw()

    def thaw(self):
        if self.running:
            self._child.process.send_signal(signal.SIGCONT)
