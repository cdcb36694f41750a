"""How each peer is started: at its best, and not on its defaults."""

from tests.rig.peers import SR3, peer_program
from tests.rig.processes import program

WEB = ("http", "https")


def start_sr3(user, component, *lines):
    user.write(".config/sr3/credentials.conf", user.credentials.read_text())
    user.write(f".config/sr3/{component}/bench.conf", "logLevel warning", *lines)
    return user.start(peer_program(SR3, "sr3"), "foreground", f"{component}/bench")


def start_rclone(user, action, source, *words, sends=None):
    """With 64 at once, but four on FTP, where each is a login. It is spared all checks and temporary names.

    With `sends`, a local directory, that is copied to the server.
    """
    server = source.server
    login = {"host": "127.0.0.1", "port": server.port, "user": server.user}
    if server.scheme == "sftp":
        options = login | {"key_file": server.key_file, "shell_type": "none", "disable_hashcheck": "true"}
    elif server.scheme == "ftp":
        user.run("rclone", "obscure", server.password)
        options = login | {"pass": user.output.strip()}
    elif server.scheme in WEB:
        options = {"url": server.url, "no_head": "true"}
    else:
        keys = {"access_key_id": server.access_key, "secret_access_key": server.secret_key}
        options = {"provider": "SeaweedFS", "endpoint": server.endpoint, **keys}
    settings = (f"{name} = {value}" for name, value in options.items())
    user.write(".config/rclone/rclone.conf", "[source]", f"type = {server.scheme.replace('https', 'http')}", *settings)
    path = server.bucket + source.path if server.scheme == "s3" else source.path
    width = 4 if server.scheme == "ftp" else 64
    flags = [f"--transfers={width}", f"--checkers={width}", "--ignore-checksum", "--use-server-modtime", "--quiet"]
    flags += ["--no-check-dest", "--inplace", "--local-no-preallocate"] if action in ("copy", "move") else []
    flags += ["--fast-list"] if server.scheme == "s3" else []
    flags += [f"--ca-cert={server.ca_file}"] if server.tls else []
    if sends:
        flags += ["--sftp-set-modtime=false", "--sftp-chunk-size=255k", "--s3-no-head", "--s3-no-check-bucket"]
        flags += ["--s3-upload-concurrency=16", "--s3-disable-checksum", sends]
    return user.start("rclone", action, *flags, f"source:{path}/", *words)


def start_s5cmd(user, source, target):
    """With its 256 workers, and 64 parts of a large file at once."""
    server = source.server
    user.environment |= {"AWS_ACCESS_KEY_ID": server.access_key, "AWS_SECRET_ACCESS_KEY": server.secret_key}
    user.environment |= {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    general = ("--log=error", f"--endpoint-url={server.endpoint}")
    return user.start("s5cmd", *general, "cp", "--concurrency=64", "--part-size=5", f"{source.url}*", f"{target}/")


def start_aria2(user, source, target, connections):
    """It allows at most 16 connections."""
    flags = [f"--max-connection-per-server={connections}", f"--split={connections}", "--min-split-size=1M"]
    flags += ["--no-conf", "--quiet", "--file-allocation=none", f"--ca-certificate={source.server.ca_file}"]
    return user.start("aria2c", *flags, f"--dir={target}", *(source.url + path.name for path in source.root.iterdir()))


def start_lftp(user, source, target):
    """At its best on four logins: it sends commands ahead, and asks for no size or time that it can do without."""
    server = source.server
    settings = ("ftp:sync-mode off", "ftp:use-mdtm off", "ftp:use-size off", "net:connection-limit 4")
    commands = [f"set {setting}" for setting in settings]
    commands += [f"open -p {server.port} -u {server.user},{server.password} 127.0.0.1"]
    commands += [f"mirror --parallel=4 --no-perms {source.path} {target}"]
    return user.start(program("lftp"), "--norc", "-c", "; ".join(commands))
