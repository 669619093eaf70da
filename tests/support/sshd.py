"""A real sshd on loopback, with its own keys, settings and account. It allows forwarding. For heavy tests.

    with Sshd(tmp_path) as sshd:
        sshd.authorize(sshd.public_key)
        sutler.env["PATH"] = sshd.path(sutler.env["PATH"])   # `ssh` now has this key and knows this host
        sshd.ssh("echo hello")

OpenSSH finds `~` in the password file, not in HOME. So the server runs in a user namespace whose password file has
one scratch account, and the client is given a settings file of its own: neither reads the real ~/.ssh or /etc/ssh.
"""

import os
import shlex
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import conda, debian
from tests.support.scratch import eventually, free_port

ACCOUNT_ID = 4242  # any but 0: as root, sshd wants a system account and folder to drop its privileges into


class Sshd:
    user = "owner"
    host = "127.0.0.1"

    def __init__(self, folder: Path, *settings: str):
        """`settings` are further lines of sshd_config; they override the ones here."""
        self.programs = conda("openssh", "openssh=10.5p1")
        self.folder = folder / "sshd"
        self.home = self.folder / "home"
        self.home.mkdir(parents=True)
        self.port = free_port()
        self.url = f"ssh://{self.user}@{self.host}:{self.port}"
        self.key_file = self.new_key("client")
        self.public_key = self.key_file.with_suffix(".pub").read_text().strip()
        self.known_hosts = self.folder / "known_hosts"
        self.log = self.folder / "sshd.log"
        self.process = None
        self.trust(self.new_key("host"))
        self.authorize()
        self._configure_server(settings)
        self._configure_client()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def new_key(self, name):
        """The private key's file; the public one is beside it."""
        keygen = [self.programs / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name]
        subprocess.run([*keygen, "-f", self.folder / name], check=True)
        return self.folder / name

    def trust(self, key_file):
        """Make the client expect this host key."""
        self.known_hosts.write_text(f"[{self.host}]:{self.port} {key_file.with_suffix('.pub').read_text()}")

    def authorize(self, *lines):
        """Replace authorized_keys."""
        (self.folder / "authorized_keys").write_text("".join(f"{line.strip()}\n" for line in lines))

    def path(self, rest):
        """A PATH whose `ssh` is the real client with this folder's settings, key and known hosts."""
        return f"{self.folder / 'bin'}{os.pathsep}{rest}"

    def ssh(self, command, *options, input=""):
        argv = [self.folder / "bin/ssh", *options, "-p", str(self.port), f"{self.user}@{self.host}", command]
        return subprocess.run(argv, input=input, capture_output=True, text=True, timeout=60)

    def start(self):
        """Also starts it again after `stop`, on the same port."""
        namespace = [debian("bwrap", "bubblewrap"), "--dev-bind", "/", "/", "--unshare-user", "--uid", str(ACCOUNT_ID)]
        namespace += ["--ro-bind", self.folder / "passwd", "/etc/passwd", "--unshare-pid", "--die-with-parent"]
        if subprocess.run([*namespace, "true"], capture_output=True).returncode:
            pytest.skip("needs user namespaces to give sshd an account of its own")
        server = [self.programs / "sshd", "-D", "-e", "-f", self.folder / "sshd_config"]
        with open(self.log, "ab") as log:
            self.process = subprocess.Popen([*namespace, *server], stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        eventually(self._listens)
        return self

    def stop(self):
        """Ends its sessions too: they share its process namespace."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None
            eventually(lambda: not self._listens())

    def _listens(self):
        assert not self.process or self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def _configure_server(self, settings):
        (self.folder / "passwd").write_text(f"{self.user}:x:{ACCOUNT_ID}:{os.getgid()}::{self.home}:/bin/sh\n")
        lines = [
            *settings,
            f"ListenAddress {self.host}:{self.port}",
            f'HostKey "{self.folder / "host"}"',
            f'AuthorizedKeysFile "{self.folder / "authorized_keys"}"',
            "AuthenticationMethods publickey",
            "AllowTcpForwarding yes",
            "PerSourcePenalties no",  # tests fail to log in on purpose
            "PermitUserRC no",
            "PidFile none",
            "StrictModes no",
        ]
        (self.folder / "sshd_config").write_text("\n".join(lines) + "\n")

    def _configure_client(self):
        self.client_settings = self.folder / "ssh_config"
        lines = [
            f'IdentityFile "{self.key_file}"',
            f'UserKnownHostsFile "{self.known_hosts}"',
            "GlobalKnownHostsFile /dev/null",
            "IdentitiesOnly yes",
            "IdentityAgent none",
            "UpdateHostKeys no",
        ]
        self.client_settings.write_text("\n".join(lines) + "\n")
        client = self.folder / "bin/ssh"
        client.parent.mkdir()
        words = shlex.join(map(str, [self.programs / "ssh", "-F", self.client_settings]))
        client.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        client.chmod(0o755)
