"""What Sarracenia's page on sr_poll tells its readers to write."""

from tests.rig.plugins import FILE, completed, load_hooks, polled


def test_do_poll_has_the_directory_and_the_exchange(tmp_path):
    script = "def do_poll(p): p.post(p.exchange, p.destination, f'{p.directory}{p.currentDir}/{p.exchange}')"
    hooks = load_hooks(tmp_path, "exchange xs_mine\ndo_poll mine", mine=script)
    assert [file.path for file in polled(hooks)] == ["/d/d/xs_mine"]


def test_on_file_has_the_directory_of_its_rule(tmp_path):
    script = "def on_file(p):\n    p.msg.new_dir = p.currentDir\n    return True"
    hooks = load_hooks(tmp_path, "on_file mine\ndirectory /texts\naccept .*txt", "subscribe", mine=script)
    assert [hooks.on_file(FILE._replace(path=name), "/x/f")[1] for name in ("a.txt", "b")] == ["/texts/f", "/d/f"]


def test_the_sum_may_be_written_with_an_equals_sign(tmp_path):
    load_hooks(tmp_path, "sum=z,s")
    assert completed(tmp_path).checksum == ("cod", "sha512")
