"""How Sarracenia, rclone and lftp are started."""

from tests.rig.peers import SR3, peer_program
from tests.rig.processes import program


def start_sr3(user, component, *lines):
    user.write(".config/sr3/credentials.conf", user.credentials.read_text())
    user.write(f".config/sr3/{component}/bench.conf", "logLevel warning", *lines)
    return user.start(peer_program(SR3, "sr3"), "foreground", f"{component}/bench")


def start_rclone(user, action, source, *words):
    """It gets four transfers, as we do. It is spared checksums and requests for times, as we make none."""
    server = source.server
    login = {"host": "127.0.0.1", "port": server.port, "user": server.user}
    if server.scheme == "sftp":
        options = login | {"key_file": server.key_file, "shell_type": "none", "disable_hashcheck": "true"}
    elif server.scheme == "ftp":
        user.run("rclone", "obscure", server.password)
        options = login | {"pass": user.output.strip()}
    elif server.scheme == "http":
        options = {"url": server.url, "no_head": "true"}
    else:
        keys = {"access_key_id": server.access_key, "secret_access_key": server.secret_key}
        options = {"provider": "SeaweedFS", "endpoint": server.endpoint, **keys}
    settings = (f"{name} = {value}" for name, value in options.items())
    user.write(".config/rclone/rclone.conf", "[source]", f"type = {server.scheme}", *settings)
    path = server.bucket + source.path if server.scheme == "s3" else source.path
    flags = ("--transfers=4", "--ignore-checksum", "--use-server-modtime", "--quiet")
    return user.start("rclone", action, *flags, f"source:{path}/", *words)


def start_lftp(user, source, target):
    """At its best on four logins: it sends commands ahead, and asks for no size or time that it can do without."""
    server = source.server
    settings = ("ftp:sync-mode off", "ftp:use-mdtm off", "ftp:use-size off", "net:connection-limit 4")
    commands = [f"set {setting}" for setting in settings]
    commands += [f"open -p {server.port} -u {server.user},{server.password} 127.0.0.1"]
    commands += [f"mirror --parallel=4 --no-perms {source.path} {target}"]
    return user.start(program("lftp"), "--norc", "-c", "; ".join(commands))
