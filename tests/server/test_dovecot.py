"""The Dovecot recipe with the real program: the installed version, and that of Debian 13 in a chroot."""

import imaplib
import os
import smtplib
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from mail_servers import deployed, free_port, is_listening, make_folder, program, running, write_script
from samples import SPAM, message
from serving import serving

ROOTS = (Path("/"), Path("/opt/debian-13"))  # .ci/run makes the second with debootstrap
RECIPES = {"2.3": "95-stockade.conf", "2.4": "95-stockade-2.4.conf"}
SITE = {
    "2.3": """
mail_location = maildir:~/Maildir
passdb {{
  driver = static
  args = password=test
}}
userdb {{
  driver = static
  args = uid=nobody gid=nogroup home={folder}/mail/%n allow_all_users=yes
}}
""",
    "2.4": """dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
mail_driver = maildir
mail_path = ~/Maildir
passdb static {{
  password = test
}}
userdb static {{
  allow_all_users = yes
  fields {{
    uid = nobody
    gid = nogroup
    home = {folder}/mail/%{{user | username}}
  }}
}}
""",
}
SERVICES = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
hostname = mx.test
postmaster_address = postmaster@mx.test
protocols = imap lmtp
listen = 127.0.0.1
ssl = no
namespace inbox {{
  inbox = yes
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {imap}
  }}
}}
service anvil {{
  chroot =
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp}
  }}
}}
!include {folder}/recipe.conf
"""
MISSED = message("Our agenda has a fine plan for the budget, so review the draft and reply.\n", Message_ID="<m@x>")


def root_with(version):
    chroot = program("chroot", root=True)
    needed = ("usr/sbin/dovecot", "usr/bin/sievec", "usr/bin/spamc", "usr/lib/dovecot/imap", "usr/lib/dovecot/lmtp")
    for root in ROOTS:
        if all((root / name).exists() for name in needed):
            found = subprocess.check_output([chroot, root, "/usr/sbin/dovecot", "--version"], text=True)
            if found.startswith(version):
                return chroot, root
    pytest.skip(f"Dovecot {version} is not installed with IMAP, LMTP, Sieve and spamc, so it was not tried")


@contextmanager
def dovecot(version, spamd_port, spam_header="X-Spam-Flag"):
    """Gives the LMTP and IMAP ports."""
    chroot, root = root_with(version)
    with tempfile.TemporaryDirectory(dir=root / "tmp", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        folder.chmod(0o755)
        inside = "/" / folder.relative_to(root)
        lmtp = free_port()
        imap = free_port()
        (folder / "conf").write_text((SITE[version] + SERVICES).format(folder=inside, lmtp=lmtp, imap=imap))
        (folder / "recipe.conf").write_text(deployed(f"dovecot/{RECIPES[version]}", {"/etc/dovecot/stockade": inside}))
        write_script(folder / "stockade-report", deployed("dovecot/stockade-report", {"783": spamd_port}))
        scripts = ("file-spam.sieve", "report.sieve")
        for script in scripts:
            (folder / script).write_text(deployed(f"dovecot/{script}", {"X-Spam-Flag": spam_header}))
        make_folder(folder / "mail", "nobody")
        environment = os.environ | {"DOVECOT_HOSTNAME": "mx", "DOVECOT_HOSTDOMAIN": "mx.test"}
        command = [chroot, root, "/usr/sbin/dovecot", "-F", "-c", inside / "conf"]
        with running(command, lambda: is_listening(imap), env=environment):
            for script in scripts:
                compiling = [chroot, root, "/usr/bin/sievec", "-c", inside / "conf", inside / script]
                subprocess.run(compiling, env=environment, check=True)
            yield lmtp, imap
            assert "Error" not in (folder / "log").read_text()


class Client(imaplib.IMAP4):
    def count(self, folder):
        return int(self.select(folder)[1][0])

    def move(self, source, target):
        """Move the last message, as most clients do."""
        self.select(source)
        assert self.xatom("MOVE", "*", target)[0] == "OK"
        self.noop()

    def upload(self, source, target):
        """Move it as Outlook and tools for synchronising can: fetch, append, delete."""
        self.select(source)
        content = self.fetch("*", "(BODY.PEEK[])")[1][0][1]
        self.store("*", "+FLAGS", "\\Deleted")
        self.expunge()
        assert self.append(target, None, None, content)[0] == "OK"
        self.noop()


@pytest.fixture(scope="module")
def server(mail_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with serving(folder, mail_model, "--learn", folder / "told") as daemon:
        yield daemon


@pytest.mark.parametrize("version", RECIPES)
def test_spam_is_filed_and_each_move_is_that_users_report(server, version):
    user = f"v{version[-1]}@mx.test"

    def taught(content, recipient=user):
        tests = server.ask("SYMBOLS", content, f"User: {recipient}")
        return next((label for label in ("SPAM", "HAM") if f"TAUGHT_{label}".encode() in tests), None)

    with dovecot(version, server.port) as (lmtp, port), Client("127.0.0.1", port) as imap:
        with smtplib.LMTP("127.0.0.1", lmtp, "client.test") as delivery:
            for content in (SPAM, MISSED):
                tagged = server.ask("PROCESS", content).partition(b"\r\n\r\n")[2]
                delivery.sendmail("ann@mx.test", user, tagged.replace(b"\n", b"\r\n"))
        imap.login(user.upper(), "test")
        assert [imap.count("INBOX"), imap.count("Junk")] == [1, 1]
        assert taught(SPAM) is None

        imap.move("INBOX", "Junk")
        assert [taught(MISSED), taught(MISSED, "other@mx.test")] == ["SPAM", None]
        imap.move("Junk", "INBOX")
        assert taught(MISSED) == "HAM"
        imap.upload("INBOX", "Junk")
        assert taught(MISSED) == "SPAM"
        imap.upload("Junk", "INBOX")
        assert taught(MISSED) is None

        imap.create("Papierkorb")
        imap.move("Junk", "Papierkorb")
        assert taught(SPAM) is None
        imap.move("Papierkorb", "Junk")
        imap.upload("Junk", "INBOX")
        assert taught(SPAM) == "HAM"


def test_behind_rspamd_the_scripts_go_by_its_header(server):
    user = "rspamd@mx.test"
    with dovecot("2.3", server.port, "X-Spam") as (lmtp, port), Client("127.0.0.1", port) as imap:
        with smtplib.LMTP("127.0.0.1", lmtp, "client.test") as delivery:
            for tagged in (b"X-Spam: Yes\n" + SPAM, MISSED):
                delivery.sendmail("ann@mx.test", user, tagged.replace(b"\n", b"\r\n"))
        imap.login(user, "test")
        assert [imap.count("INBOX"), imap.count("Junk")] == [1, 1]
        imap.upload("Junk", "INBOX")
        assert b"TAUGHT_HAM" in server.ask("SYMBOLS", SPAM, f"User: {user}")
