"""Real mail programs, started from the files in deploy/ on loopback and high ports.

Each is changed only in its paths, ports and users. None can look up a name or deliver to another machine.
"""

import json
import os
import pwd
import shlex
import shutil
import signal
import smtplib
import socket
import subprocess
import tempfile
from base64 import b64encode
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from serving import wait_until

DEPLOY = Path(__file__).parents[1] / "deploy"
# Debian's Postfix conflicts with Exim, so .ci/run unpacks it here.
POSTFIX_ROOTS = (Path("/opt/postfix"), Path("/"))
POSTFIX_QUEUES = "active bounce corrupt defer deferred flush hold incoming maildrop private public saved trace"

POSTFIX_MAIN = """
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
command_directory = {root}/usr/sbin
daemon_directory = {root}/usr/lib/postfix/sbin
meta_directory = {folder}
shlib_directory = no
import_environment = MAIL_CONFIG LD_LIBRARY_PATH
export_environment = MAIL_CONFIG LD_LIBRARY_PATH
mail_owner = daemon
setgid_group = mail
maillog_file = {folder}/log
maillog_file_prefixes = {folder}
myhostname = mx.test
mydestination =
mynetworks = 127.0.0.1
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
smtpd_peername_lookup = no
default_transport = error
relay_transport = error
alias_maps =
local_header_rewrite_clients =
in_flow_delay = 0
smtpd_authorized_xclient_hosts = 127.0.0.1
virtual_alias_maps = inline:{{ {{ boss@mx.test = boss@mx.test, aide@mx.test }} }}
virtual_mailbox_domains = mx.test
virtual_mailbox_base = {folder}/mail
virtual_mailbox_maps = inline:{{ you@mx.test=you/, ann@mx.test=ann/, boss@mx.test=boss/, aide@mx.test=aide/ }}
virtual_uid_maps = static:{uid}
virtual_gid_maps = static:{gid}
"""
# In place of a program that checks DKIM, for the one envelope sender that a test calls genuine.
GENUINE = "genuine@partner.example"
PASSED = "Authentication-Results: mx.test; dkim=pass header.d=partner.example"
POSTFIX_PASSES = f"smtpd_sender_restrictions = check_sender_access inline:{{ {{ {GENUINE} = PREPEND {PASSED} }} }}\n"
POSTFIX_SERVICES = """
pickup   unix       n - n 60  1 pickup
cleanup  unix       n - n -   0 cleanup
qmgr     unix       n - n 300 1 qmgr
rewrite  unix       - - n -   - trivial-rewrite
bounce   unix       - - n -   0 bounce
defer    unix       - - n -   0 bounce
trace    unix       - - n -   0 bounce
flush    unix       n - n -   0 flush
proxymap unix       - - n -   - proxymap
showq    unix       n - n -   - showq
error    unix       - - n -   - error
retry    unix       - - n -   - error
virtual  unix       - n n -   - virtual
anvil    unix       - - n -   1 anvil
postlog  unix-dgram n - n -   1 postlogd
"""

# The only modules loaded are those that check senders, and the one that can call Stockade.
RSPAMD = """
options {{
  filters = "dkim";
  disable_monitoring = true;
  disable_hyperscan = true;
  url_tld = "{folder}/suffixes";
  dns {{
    nameserver = ["127.0.0.1:{dns}"];
    timeout = 0.05;
    retransmits = 1;
    fake_records = {records};
  }}
}}
logging {{ type = "file"; filename = "{folder}/log"; level = "info"; }}
worker "rspamd_proxy" {{
  bind_socket = "127.0.0.1:{port}";
  count = 1;
  milter = yes;
  upstream "local" {{ default = yes; self_scan = yes; }}
}}
lua = "{folder}/rspamd.local.lua";
.include "/etc/rspamd/groups.conf"
.include "/etc/rspamd/actions.conf"
.include "/etc/rspamd/modules.d/external_services.conf"
dkim {{}}
spf {{}}
dmarc {{}}
modules {{
  path = "$PLUGINSDIR/external_services.lua";
  path = "$PLUGINSDIR/spf.lua";
  path = "$PLUGINSDIR/dmarc.lua";
}}
"""

EXIM = """
primary_hostname = mx.test
spool_directory = {folder}/spool
log_file_path = {folder}/%slog
host_lookup =
rfc1413_hosts =
tls_advertise_hosts =
keep_environment =
{main}
acl_smtp_rcpt = recipient
acl_smtp_data = check
begin acl
recipient:
  warn   senders = {genuine}
         add_header = :at_start:{passed}
  accept
check:
{acl}
  accept
begin authenticators
anyone:
  driver = plaintext
  public_name = PLAIN
  server_condition = yes
begin routers
everyone:
  driver = accept
  transport = folder
begin transports
folder:
  driver = appendfile
  directory = {folder}/mail/${{if eq{{$local_part}}{{you}}{{you}}{{ann}}}}
  maildir_format
  return_path_add
  user = Debian-exim
"""


def program(name, root=False):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if not path:
        pytest.skip(f"{name} is not installed, so it was not tried")
    if root and os.geteuid():
        pytest.skip(f"{name} needs root to run under a private configuration, so it was not tried")
    return path


def deployed(name, changes=None):
    """A shipped file, with each of these texts replaced."""
    text = (DEPLOY / name).read_text()
    for old, new in (changes or {}).items():
        assert old in text, f"{name} no longer holds {old}"
        text = text.replace(old, str(new))
    return text


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def open_folder():
    """Unlike pytest's, it can be entered by the users that these programs run as."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        Path(name).chmod(0o755)
        yield Path(name)


@contextmanager
def running(command, ready, stop=signal.SIGTERM, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            wait_until(lambda: process.poll() is not None or ready())
            assert process.poll() is None, f"{command[0]} did not start"
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, stop)


def make_folder(path, owner):
    path.mkdir()
    shutil.chown(path, owner)


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)


class Client(NamedTuple):
    """Who hands a message to the server, as the server is told. The connection itself is from this machine."""

    address: str = "127.0.0.1"
    name: str = ""
    greeting: str = "client.test"
    login: str = ""


LOCAL = Client()


class MailServer:
    """Takes mail by SMTP, and keeps it in a Maildir for each user."""

    def __init__(self, folder):
        self.folder = folder

    def files(self, user="you"):
        return list(self.folder.glob(f"mail/{user}/new/*"))

    def mail(self, user="you", count=0):
        wait_until(lambda: len(self.files(user)) >= count)
        return [path.read_bytes() for path in self.files(user)]


class Postfix(MailServer):
    """Postfix under a configuration and a queue of its own."""

    def __init__(self, folder):
        super().__init__(folder)
        self.port = free_port()
        found = [root for root in POSTFIX_ROOTS if (root / "usr/lib/postfix/sbin/master").exists()]
        if not found or os.geteuid():
            pytest.skip("Postfix is not unpacked in /opt/postfix, or this is not root, so it was not tried")
        self.root = found[0]
        self.environment = {"MAIL_CONFIG": str(folder), "LD_LIBRARY_PATH": str(self.root / "usr/lib/postfix")}

    @contextmanager
    def started(self, services, settings=""):
        nobody = pwd.getpwnam("nobody")
        main = POSTFIX_MAIN.format(folder=self.folder, root=self.root, uid=nobody.pw_uid, gid=nobody.pw_gid)
        (self.folder / "main.cf").write_text(main + settings)
        (self.folder / "master.cf").write_text(services + POSTFIX_SERVICES)
        for name in ("main.cf", "master.cf"):  # Postfix waits for a file that has only just changed
            os.utime(self.folder / name, (0, 0))
        (self.folder / "queue/pid").mkdir(parents=True)
        for name in ("data", *(f"queue/{queue}" for queue in POSTFIX_QUEUES.split())):
            make_folder(self.folder / name, "daemon")
        make_folder(self.folder / "mail", "nobody")
        (self.folder / "queue/maildrop").chmod(0o1733)  # an unpacked postdrop is not set-gid
        master = [self.root / "usr/lib/postfix/sbin/master", "-d"]
        with running(master, lambda: is_listening(self.port), env=self.environment):
            yield self

    def send(self, content, recipient="you", sender="ann@mx.test", client=LOCAL):
        """`recipient` may name several users, with spaces between them."""
        with self.connect() as session:
            session.ehlo()
            login = f" LOGIN={client.login}" if client.login else ""
            session.docmd("XCLIENT", f"ADDR={client.address} NAME={client.name or '[UNAVAILABLE]'}{login}")
            session.ehlo(client.greeting)
            recipients = [f"{user}@mx.test" for user in recipient.split()]
            session.sendmail(sender, recipients, content.replace(b"\n", b"\r\n"))

    def connect(self):
        return smtplib.SMTP("127.0.0.1", self.port, "client.test", timeout=60)

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def retry(self):
        subprocess.run([self.root / "usr/sbin/postqueue", "-f"], env=self.environment, check=True)

    def n_queued(self):
        queues = ("maildrop", "incoming", "active", "deferred")
        return sum(path.is_file() for queue in queues for path in (self.folder / "queue" / queue).rglob("*"))


@contextmanager
def postfix_with_content_filter(spamd_port, spamc_options=""):
    with open_folder() as folder:
        postfix = Postfix(folder)
        changes = {
            "/usr/bin/spamc": f"{program('spamc')} {spamc_options}",
            "783": spamd_port,
            "/usr/sbin/sendmail": postfix.root / "usr/sbin/sendmail",
        }
        write_script(folder / "stockade-filter", deployed("postfix/stockade-filter", changes))
        changes = {
            "smtp      inet  n  -  y": f"127.0.0.1:{postfix.port} inet n - n",
            "user=stockade": "user=nobody",
            "/usr/local/bin": folder,
        }
        with postfix.started(deployed("postfix/master.cf", changes), deployed("postfix/main.cf") + POSTFIX_PASSES):
            yield postfix


@contextmanager
def postfix_with_milter(spamd_port):
    with open_folder() as folder:
        postfix = Postfix(folder)
        (assignment,) = shlex.split(deployed("spamass-milter/default", {"783": spamd_port}), comments=True)
        path = folder / "queue/spamass/spamass.sock"
        path.parent.mkdir(parents=True)
        command = [program("spamass-milter"), "-p", path, *assignment.removeprefix("OPTIONS=").split()]
        smtpd = f"127.0.0.1:{postfix.port} inet n - n - - smtpd"
        settings = deployed("spamass-milter/main.cf") + POSTFIX_PASSES
        # The milter takes five seconds to notice a gentler signal.
        with running(command, path.exists, signal.SIGKILL, umask=0), postfix.started(smtpd, settings):
            yield postfix


@contextmanager
def postfix_with_rspamd(spamd_port, files, records):
    """rspamd as a milter, with these files of deploy/rspamd. It knows only the TXT `records`, by their names.

    Its name server is a socket of ours, which never answers.
    """
    command = program("rspamd")
    with open_folder() as folder, open_folder() as queue, socket.socket(type=socket.SOCK_DGRAM) as name_server:
        postfix = Postfix(queue)
        postfix.rspamd_log = folder / "log"
        name_server.bind(("127.0.0.1", 0))
        port = free_port()
        replies = json.dumps([{"name": name, "type": "txt", "replies": [text]} for name, text in records.items()])
        settings = RSPAMD.format(folder=folder, port=port, dns=name_server.getsockname()[1], records=replies)
        (folder / "conf").write_text(settings)
        (folder / "suffixes").write_text("example\ntest\n")
        (folder / "rspamd.local.lua").touch()
        (folder / "local.d").mkdir()
        for name in files:
            text = deployed(f"rspamd/{name}").replace("783", str(spamd_port)).replace("mx.example.com", "mx.test")
            (folder / ("rspamd.local.lua" if name.endswith(".lua") else f"local.d/{name}")).write_text(text)
        places = [f"--var={place}={folder}" for place in ("LOCAL_CONFDIR", "DBDIR", "RUNDIR", "LOGDIR")]
        arguments = ["--no-fork", "--insecure", "-c", folder / "conf", *places]
        smtpd = f"127.0.0.1:{postfix.port} inet n - n - - smtpd"
        with (
            running([command, *arguments], lambda: is_listening(port), signal.SIGKILL),
            postfix.started(smtpd, f"smtpd_milters = inet:127.0.0.1:{port}\n"),
        ):
            yield postfix


class Exim(MailServer):
    """Exim, which speaks SMTP on its standard input for each message."""

    def send(self, content, recipient="you", sender="ann@mx.test", client=LOCAL):
        command = [program("exim4", root=True), "-C", self.folder / "conf", "-odi", "-bs", "-oMt", ""]
        command += ["-oMa", client.address]
        command += ["-oMs", client.name] if client.name else []
        recipients = "".join(f"RCPT TO:<{user}@mx.test>\n" for user in recipient.split())
        secret = b64encode(f"\0{client.login}\0test".encode()).decode()
        login = f"AUTH PLAIN {secret}\n" if client.login else ""
        opening = f"EHLO {client.greeting}\n{login}MAIL FROM:<{sender}>\n{recipients}DATA\n".encode()
        talk = opening + content.replace(b"\n.", b"\n..") + b".\nQUIT\n"
        replies = subprocess.run(command, input=talk.replace(b"\n", b"\r\n"), capture_output=True, timeout=60).stdout
        assert b"250 OK id=" in replies, replies


@contextmanager
def exim(spamd_port):
    program("exim4", root=True)
    with open_folder() as folder:
        shutil.chown(folder, "Debian-exim")
        main = deployed("exim/main.conf", {"783": spamd_port})
        acl = deployed("exim/data-acl.conf")
        (folder / "conf").write_text(EXIM.format(folder=folder, main=main, acl=acl, genuine=GENUINE, passed=PASSED))
        yield Exim(folder)
