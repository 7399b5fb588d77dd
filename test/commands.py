"""Running the `fanout` command as a user would."""

import contextlib
import json
import os
import pty
import signal
import subprocess
from urllib.parse import quote

from harness import DEADLINE, until
from tools.embedded import Embedded

PASSWORD = "s3cr3t:w'th\\m@rks/"
SECRET = "s3cr3t"  # in it, however it is escaped

JOB_FAILED, USAGE, CONNECTION, REFUSED, STOPPED, SETUP, SYSTEM = range(1, 8)
INTERRUPTED = 130


class Command(Embedded):
    """Every run is checked for the password and for control characters."""

    def start(self, *arguments, env=None, **streams):
        return subprocess.Popen(
            self.command(*arguments), env=self.environment() | (env or {}),
            text=True, start_new_session=True, **{
                "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE,
                "stderr": subprocess.PIPE, **streams})

    def finish(self, process, code=0):
        """With None for `code`, the caller judges how it has ended."""
        try:
            process.out, process.err = process.communicate(timeout=DEADLINE)
        finally:
            process.kill()
        output = process.out + process.err
        assert code in (None, process.returncode), output
        assert SECRET not in output
        assert output.replace("\n", "").isprintable(), output
        return process

    def run(self, *arguments, code=0, env=None):
        return self.finish(self.start(*arguments, env=env), code)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).out)

    def error(self, *arguments, code, env=None):
        """The one line with which the command fails."""
        process = self.run(*arguments, code=code, env=env)
        (line,) = (process.out + process.err).splitlines()
        assert line.startswith("fanout: ")
        return line

    def interrupt(self, process):
        process.send_signal(signal.SIGINT)
        return self.finish(process, INTERRUPTED)

    def sql(self, query):
        return self.run("psql", "--", "-XAtc", query).out.strip()

    def until_stopped(self):
        until(lambda: not self.is_running(), "the embedded server to stop")

    def files_with_password(self):
        return subprocess.run(["grep", "-rlF", SECRET, self.state], text=True,
                              capture_output=True).stdout.splitlines()


class Terminal(contextlib.ExitStack):
    """A command that runs on a pseudo-terminal."""

    def __init__(self, fanout, *arguments, **env):
        super().__init__()
        self._master, slave = pty.openpty()
        os.set_blocking(self._master, False)
        self.screen = ""
        self.process = fanout.start(*arguments, env={"TERM": "xterm", **env},
                                    stdin=slave, stdout=slave, stderr=slave)
        self.callback(os.close, self._master)
        self.callback(os.close, slave)
        self.callback(self.process.kill)

    def until(self, text):
        def shown():
            with contextlib.suppress(BlockingIOError):
                self.screen += os.read(self._master, 65536).decode()
            return text in self.screen

        until(shown, f"{text!r} on the terminal")

    def type(self, text):
        os.write(self._master, text.encode())


def add_login(db):
    """Give a database on a TCP server an owner with a password."""
    db.user = db.role(usage=False)
    db.run("SET password_encryption = 'scram-sha-256'")
    escaped = PASSWORD.replace("'", "''")
    db.run(f"""
        ALTER ROLE {db.user} PASSWORD '{escaped}';
        ALTER DATABASE {db.name} OWNER TO {db.user};
        GRANT ALL ON ALL TABLES IN SCHEMA public TO {db.user};
        GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO {db.user};
        SET ROLE {db.user}""")
    place = f"127.0.0.1:{db.cluster.port}/{db.name}"
    db.bare_url = f"postgresql://{db.user}@{place}"
    db.url = f"postgresql://{db.user}:{quote(PASSWORD, safe='')}@{place}"
    return db
