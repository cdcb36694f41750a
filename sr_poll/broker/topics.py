"""AMQP's topic matching."""


def matches(pattern: str, topic: str) -> bool:
    """Words are separated by dots. `*` stands for one word, and `#` for any number, none included."""
    words = topic.split(".") if topic else []
    reached = {0}  # how many words the pattern so far can have used
    for part in pattern.split(".") if pattern else []:
        if part == "#":
            reached = set(range(min(reached), len(words) + 1))
        else:
            reached = {used + 1 for used in reached if used < len(words) and part in ("*", words[used])}
        if not reached:
            return False
    return len(words) in reached
