"""A real sshd on loopback, with keys and a config of its own."""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import psutil
from support import wait_until

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
# An install on the other side must reach packages as this one does.
_PASSED_ON = ("SSL_CERT_FILE", "SSL_CERT_DIR", "PIP_CERT", "PIP_INDEX_URL", "UV_DEFAULT_INDEX")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class SshServer:
    """`command` is a GPUX_SSH for it. Its hosts are box, and some that fail."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.home = folder / "home"  # GPUX_HOME over there
        for key in ("host", "user", "stranger"):
            subprocess.run(
                ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        variables = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        variables["GPUX_HOME"] = self.home
        variables["SHLVL"] = 2  # A nested bash skips the user's .bashrc, which may be slow.
        variables = " ".join(f'"{name}={value}"' for name, value in variables.items())
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM no\nUseDNS no\n"
            f"PermitUserRC no\nSetEnv {variables}\n"
        )
        (folder / "known_hosts").write_text(f"box {(folder / 'host.pub').read_text()}")
        (folder / "ssh_config").write_text(
            f"Host stranger\n IdentityFile {folder}/stranger\n"
            f"Host !stranger *\n IdentityFile {folder}/user\n"
            "Host unverified\n HostKeyAlias other\n"
            f"Host closed\n Port {free_port()}\n"
            f"Host *\n HostName 127.0.0.1\n Port {self.port}\n User {getpass.getuser()}\n"
            f" HostKeyAlias box\n UserKnownHostsFile {folder}/known_hosts\n IdentitiesOnly yes\n"
            " IdentityAgent none\n GlobalKnownHostsFile none\n UpdateHostKeys no\n"
        )
        self.command = shlex.join(["ssh", "-F", str(folder / "ssh_config")])
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        arguments = [SSHD, "-D", "-f", folder / "sshd_config", "-E", folder / "log"]
        self.process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL)
        wait_until(
            lambda: (folder / "log").exists() and "listening" in (folder / "log").read_text()
        )

    def sessions(self):
        """sshd's own processes for the open connections."""
        children = psutil.Process(self.process.pid).children(recursive=True)
        return _those(children, lambda each: each.name().startswith("sshd"))

    def ours(self):
        """The agents and workers that it has started, whoever their parent now is."""

        def is_ours(each):
            return each.environ().get("GPUX_HOME") == str(self.home)

        return _those(psutil.process_iter(), is_ours)

    def agents_with_a_paused_worker(self):
        def has_one(each):
            return any(child.status() == psutil.STATUS_STOPPED for child in each.children())

        return _those(self.ours(), has_one)

    def clients(self):
        return _those(
            psutil.process_iter(), lambda each: str(self.folder / "ssh_config") in each.cmdline()
        )

    def close(self):
        if self.process.returncode is not None:
            return
        for each in (*self.sessions(), *self.ours()):
            with contextlib.suppress(psutil.Error):
                each.kill()
        self.process.kill()
        self.process.wait()


def _those(processes, test):
    found = []
    for each in processes:
        with contextlib.suppress(psutil.Error):
            found += [each] if each.status() != psutil.STATUS_ZOMBIE and test(each) else []
    return found
