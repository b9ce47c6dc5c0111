"""Real mail programs, started from the files in deploy/ on loopback and high ports.

Each is changed only in its paths, ports and users. None can look up a name or deliver to another machine.
"""

import os
import pwd
import shlex
import shutil
import signal
import smtplib
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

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
virtual_alias_maps = inline:{{ {{ boss@mx.test = boss@mx.test, aide@mx.test }} }}
virtual_mailbox_domains = mx.test
virtual_mailbox_base = {folder}/mail
virtual_mailbox_maps = inline:{{ you@mx.test=you/, ann@mx.test=ann/, boss@mx.test=boss/, aide@mx.test=aide/ }}
virtual_uid_maps = static:{uid}
virtual_gid_maps = static:{gid}
"""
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

DOVECOT = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
hostname = mx.test
postmaster_address = postmaster@mx.test
protocols = imap lmtp
listen = 127.0.0.1
ssl = no
mail_location = maildir:~/Maildir
passdb {{
  driver = static
  args = password=test
}}
userdb {{
  driver = static
  args = uid=nobody gid=nogroup home={folder}/mail/%n allow_all_users=yes
}}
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
!include {folder}/95-stockade.conf
"""

# The only module loaded is the one that calls Stockade.
RSPAMD = """
options {{
  filters = "";
  disable_monitoring = true;
  disable_hyperscan = true;
  url_tld = "{folder}/suffixes";
  dns {{ nameserver = ["127.0.0.1:{dns}"]; }}
}}
logging {{ type = "file"; filename = "{folder}/log"; level = "info"; }}
worker "normal" {{ bind_socket = "127.0.0.1:{port}"; count = 1; }}
.include "/etc/rspamd/actions.conf"
.include "/etc/rspamd/modules.d/external_services.conf"
modules {{ path = "$PLUGINSDIR/external_services.lua"; }}
"""

EXIM = """
primary_hostname = mx.test
spool_directory = {folder}/spool
log_file_path = {folder}/%slog
pid_file_path = {folder}/pid
local_interfaces = 127.0.0.1
daemon_smtp_ports = {port}
host_lookup =
rfc1413_hosts =
tls_advertise_hosts =
keep_environment =
{main}
acl_smtp_rcpt = accept
acl_smtp_data = check
begin acl
check:
{acl}
  accept
begin routers
everyone:
  driver = accept
  transport = folder
begin transports
folder:
  driver = appendfile
  directory = {folder}/mail/you
  maildir_format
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


class MailServer:
    """Takes mail by SMTP, and keeps it in a Maildir for each user."""

    def __init__(self, folder, port):
        self.folder = folder
        self.port = port

    def connect(self):
        return smtplib.SMTP("127.0.0.1", self.port, "client.test", timeout=60)

    def send(self, content, recipient="you", sender="ann@mx.test"):
        with self.connect() as client:
            client.sendmail(sender, f"{recipient}@mx.test", content.replace(b"\n", b"\r\n"))

    def files(self, user="you"):
        return list(self.folder.glob(f"mail/{user}/new/*"))

    def mail(self, user="you", count=0):
        wait_until(lambda: len(self.files(user)) >= count)
        return [path.read_bytes() for path in self.files(user)]


class Postfix(MailServer):
    """Postfix under a configuration and a queue of its own."""

    def __init__(self, folder):
        super().__init__(folder, free_port())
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
        with postfix.started(deployed("postfix/master.cf", changes)):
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
        settings = deployed("spamass-milter/main.cf")
        # The milter takes five seconds to notice a gentler signal.
        with running(command, path.exists, signal.SIGKILL, umask=0), postfix.started(smtpd, settings):
            yield postfix


@contextmanager
def dovecot(spamd_port):
    """Gives the LMTP and IMAP ports, and the folder."""
    command = program("dovecot", root=True)
    compiler = program("sievec")
    program("spamc")
    if not subprocess.check_output([command, "--version"]).startswith(b"2.3"):
        pytest.skip("the recipe is for Dovecot 2.3, so it was not tried")
    if not all(Path("/usr/lib/dovecot", name).exists() for name in ("imap", "lmtp")):
        pytest.skip("Dovecot's IMAP or LMTP server is not installed, so it was not tried")
    with open_folder() as folder:
        lmtp = free_port()
        imap = free_port()
        (folder / "conf").write_text(DOVECOT.format(folder=folder, lmtp=lmtp, imap=imap))
        (folder / "95-stockade.conf").write_text(
            deployed("dovecot/95-stockade.conf", {"/etc/dovecot/stockade": folder})
        )
        write_script(folder / "stockade-report", deployed("dovecot/stockade-report", {"783": spamd_port}))
        make_folder(folder / "mail", "nobody")
        environment = os.environ | {"DOVECOT_HOSTNAME": "mx", "DOVECOT_HOSTDOMAIN": "mx.test"}
        with running([command, "-F", "-c", folder / "conf"], lambda: is_listening(imap), env=environment):
            for name in ("file-spam.sieve", "report.sieve"):
                shutil.copy(DEPLOY / "dovecot" / name, folder)
                subprocess.run([compiler, "-c", folder / "conf", folder / name], env=environment, check=True)
            yield lmtp, imap, folder


@contextmanager
def rspamd(spamd_port):
    """Gives its HTTP port. Its name server is a socket of ours, which must hear nothing."""
    command = program("rspamd")
    with open_folder() as folder, socket.socket(type=socket.SOCK_DGRAM) as name_server:
        name_server.bind(("127.0.0.1", 0))
        name_server.setblocking(False)
        port = free_port()
        (folder / "conf").write_text(RSPAMD.format(folder=folder, port=port, dns=name_server.getsockname()[1]))
        (folder / "suffixes").write_text("org\ncom\n")
        (folder / "local.d").mkdir()
        name = "external_services.conf"
        (folder / "local.d" / name).write_text(deployed(f"rspamd/{name}", {"783": spamd_port}))
        places = [f"--var={place}={folder}" for place in ("LOCAL_CONFDIR", "DBDIR", "RUNDIR", "LOGDIR")]
        arguments = ["--no-fork", "--insecure", "-c", folder / "conf", *places]
        with running([command, *arguments], lambda: is_listening(port), signal.SIGKILL):
            yield port
        with pytest.raises(BlockingIOError):
            name_server.recv(512)


@contextmanager
def exim(spamd_port):
    command = program("exim4", root=True)
    with open_folder() as folder:
        shutil.chown(folder, "Debian-exim")
        server = MailServer(folder, free_port())
        main = deployed("exim/main.conf", {"783": spamd_port})
        acl = deployed("exim/data-acl.conf")
        (folder / "conf").write_text(EXIM.format(folder=folder, port=server.port, main=main, acl=acl))
        with running([command, "-C", folder / "conf", "-bdf", "-odi"], lambda: is_listening(server.port)):
            yield server
