import json

import pytest

from sr_poll.config.describe import describe

START = "broker: 'local:'\ndestination: ftp://h\n"


def test_values_mean_what_they_do_in_a_conf_file(from_yaml):
    found = from_yaml("""
        broker: [amqp://u@one/, amqp://u@two/]
        pollUrl: ftp://h
        chmod: 040
        recursive: no
        source: 3.10
        ca_file: /my certs/#1.pem
        max_depth: null
        header: {Site: 12:30}
        prune: [a, b]
    """).settings
    assert (found.chmod, found.recursive, found.source, found.max_depth) == (0o40, False, "3.10", None)
    assert (found.ca_file, found.header, found.prune) == ("/my certs/#1.pem", (("Site", "12:30"),), ("a", "b"))
    assert found.post_broker == ("amqp://u@one/", "amqp://u@two/")


def test_rules_keep_their_order_and_options_hold_beside_them(from_yaml):
    text = """
        broker: amqp://u@h/
        rules:
          - accept: ['a b', 'c d rename=/x y/']
            directory: /own
            mirror: true
          - reject: e
          - strip: 1
          - accept: f
        directory: /top
    """
    rules = from_yaml(text, "subscribe").rules
    assert [(rule.pattern, rule.directory, rule.mirror, rule.strip, rule.rename) for rule in rules] == [
        ("a b", "/own", True, 0, None),
        ("c d", "/own", True, 0, "/x y/"),
        ("e", "/top", None, 0, None),
        ("f", "/top", None, 1, None),
    ]


def test_feeds_inherit_the_top(from_yaml):
    text = """
        broker: amqp://u@h/
        sleep: 5
        reject: tmp
        feeds:
          - &radar
            name: radar
            destination: ftp://one
            directory: /a
            accept: x
          - <<: *radar
            name: model
            sleep: 9
            directory: [/b, /c]
    """
    config = from_yaml(text, flags=[("settle", "0")])
    radar, model = config.members
    assert [(feed.label, feed.settings.sleep, feed.settings.settle) for feed in config.feeds] == [
        ("y/radar", 5, 0),
        ("y/model", 9, 0),
    ]
    assert [(rule.directory, rule.pattern) for rule in radar.rules] == [("/a", "tmp"), ("/a", "x")]
    assert [rule.directory + rule.pattern for rule in model.rules] == ["/btmp", "/bx", "/ctmp", "/cx"]
    assert radar.state_file != model.state_file


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rejcet: x", "3: unknown option 'rejcet'; did you mean 'reject'"),
        ("sleep: soon", "3: sleep: 'soon' is not a duration"),
        ("source: [a, b]", "3: source: too many words"),
        ("recursive:", "3: recursive: the value is missing"),
        ("subtopic: #", "3: subtopic: the value is missing"),
        ("accept: a\naccept: b", "4: 'accept' is already on line 3"),
        ("accept: *.gz", "3: bad YAML"),
        ('accept: ".*\\.gz"', "single quotes"),
        ("accept: [0-9]", "3: accept: a list of one"),
        ("accept: !x", "may not start with !"),
        ("rules:\n\t- accept: a", "not tabs"),
        ("sleep: {a: b}", "single value"),
        ("feeds: []", "3: feeds: a list is needed"),
        ("feeds: [{sleep: 1}]", "3: this feed has no name"),
        ("feeds: [{name: ../x}]", "not a usable name"),
        ("feeds: [{name: a}, {name: A}]", "already the name"),
        ("feeds:\n- name: a\n  sleep: x", "5: sleep"),
        ("feeds: [{name: a, loglevel: debug}]", "whole process"),
        ("steps: [{name: a, run: x}]", "has no steps"),
        ("rules: &a [{rules: *a}]", "check the aliases"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "check the aliases",
        ),
        ("a: " + "[" * 1000, "deep nesting"),
    ],
    ids=lambda text: text[:25],
)
def test_bad_yaml_is_refused_with_its_place(from_yaml, refusal, text, cause):
    error = refusal(from_yaml, START + text)
    assert "y.yaml" in error
    assert cause in error


def test_a_syntax_error_does_not_quote_the_line(from_yaml, refusal):
    assert "hunter2" not in refusal(from_yaml, "broker: amqp://u:hunter2@h/ : x")


def test_steps(from_yaml, home):
    text = r"""
        watch: [/spool/in coming, ~/b]
        retries: 2
        steps:
          - name: unpack
            files: ['.*\.tar\.gz']
            run: ~/unpack --into "a b" '|'
            email: ops@example.org
            timeout: 5m
          - name: preview
            after: unpack
            task: imaging:thumbnail
            params: {width: 500, Scale: 0.5, country: no, hour: 06, at: 12:30, quoted: '7', list: [true, null]}
            retries: 0
        smtp: smtps://alerts@mail.example.org
    """
    config = from_yaml(text, "work")
    unpack, preview = config.steps
    assert config.settings.watch == ("/spool/in coming", f"{home}/b")
    assert (unpack.run, unpack.timeout, unpack.retries) == ((f"{home}/unpack", "--into", "a b", "|"), 300, 2)
    assert (preview.after, preview.timeout, preview.retries, preview.origin.line) == (("unpack",), None, 0, 9)
    typed = {"width": 500, "Scale": 0.5, "list": [True, None]}
    assert preview.params == typed | {"country": "no", "hour": "06", "at": "12:30", "quoted": "7"}
    assert json.loads(json.dumps(describe(config, 0)))["steps"][0]["email"] == ["ops@example.org"]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("{run: x}", "no name"),
        ("{name: a}", "either `run` or `task`"),
        ("{name: a, run: x, task: 'm:f'}", "either `run` or `task`"),
        ("{name: a, task: f}", "module:function"),
        ("{name: a, run: x > y}", "without a shell"),
        ("{name: a, run: x, fils: y}", "did you mean 'files'"),
        ("{name: a, run: x, files: '*.gz'}", "not a regular expression"),
        ("{name: a, run: x}, {name: a, run: y}", "already at"),
        ("{name: a, run: x, after: b}", "no step 'b'"),
        ("{name: a, run: x, after: b}, {name: b, run: x, after: a}", "wait for each other"),
    ],
)
def test_bad_steps(from_yaml, refusal, steps, cause):
    assert cause in refusal(from_yaml, f"steps: [{steps}]", "work")
