"""Our subscriber with `inflight none`, and then sr3's watch and sender."""

from tests.rig.commands import put, tree
from tests.rig.pump import content, difference


def test_each_file_is_sent_whole_and_under_its_own_name_only(pump, tmp_path):
    source, far = pump.sources["http"], pump.sources["sftp"]
    pump.sources = {"http": source}
    for number in range(6):
        put(source.root, f"{number}.bin", content(str(number), 50_000))
    onward = pump.new_exchange()
    announced = pump.tap(onward)
    posting = f"post_broker {pump.poster.url}", f"post_exchange {onward}", "post_baseUrl file:/"
    watch = pump.peer("sr3", "watch", "w", *posting, "sleep 0.1", f"path {tmp_path}")
    sending = f"sendTo {far.url}/", "accelThreshold 0", "baseDir /", "mirror off", f"directory {far.path}", "accept .*"
    sender = pump.theirs("sr3", "sender", "v03", *sending, exchange=onward)
    watch.wait(lambda: put(tmp_path, "ready", b"", age=None) and "ready" in tree(far.root))
    # So slowly that the watch looks several times during a download.
    fetch = pump.ours("subscribe", "fetch", "inflight none", "kbytes_ps 150", f"directory {tmp_path}")
    (feed,) = pump.our_pollers()

    def passes_through():
        feed.run("once")
        fetch.run("once")
        wanted = tree(source.root) | {"ready": b""}
        sender.wait(lambda: tree(far.root) == wanted, lambda: difference(tree(far.root), wanted))

    passes_through()
    put(source.root, "0.bin", b"a later version", age=3600)
    passes_through()
    assert not [message for message in announced.drain() if b"srpart" in message.body or b"rename" in message.body]
