"""Short ways to describe a feature to the `model_of` fixture."""


def over_time(kind, source, periods):
    return kind, source, {"periods": periods}


def level(source, text):
    return "level", source, {"text": text}


def missing(source):
    return "missing", source
