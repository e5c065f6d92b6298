"""Read a report as a person does: its text, its tables, and its card."""

import html
import re

NUMBER = r"(-?[\d.]+)"
# How a person reads the words of a band, with `x` for the value.
PHRASES = {
    rf"at least {NUMBER}|{NUMBER} or more": lambda x, cut: x >= cut,
    rf"at most {NUMBER}|{NUMBER} or less": lambda x, cut: x <= cut,
    rf"above {NUMBER}": lambda x, cut: x > cut,
    rf"below {NUMBER}": lambda x, cut: x < cut,
    rf"exactly {NUMBER}|true \((1)\)|false \((0)\)": lambda x, cut: x == cut,
}


def text(markup):
    plain = re.sub(r"<(style|svg).*?</\1>", "", markup, flags=re.S)
    plain = re.sub(r"</?(b|code|a|span)\b[^>]*>", "", plain)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", plain)).split())


def section(page, name):
    return re.search(rf'<section id="{name}".*?</section>', page, re.S)[0]


def sections(page):
    assert not re.search(r"\b(None|nan|inf)\b", text(page))
    ids = re.findall(r'\bid="([^"]*)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|src="|url\()([^")]*)', page)) <= {f"#{n}" for n in ids}
    return re.findall(r'<section id="(\w+)"', page)


def tables(markup):
    """Return each table as a list of lines, with the cells under their headings."""
    found = []
    for table in re.findall(r"<table>.*?</table>", markup, re.S):
        rows = re.findall(r"<tr\b.*?</tr>", table, re.S)
        first, *others = ([*map(text, re.findall(r"<t[hd]\b.*?</t[hd]>", r, re.S))] for r in rows)
        found.append([dict(zip(first, row, strict=True)) for row in others])
    return found


def number(cell):
    return float(cell.replace(",", "").removesuffix("%")) / (100 if cell.endswith("%") else 1)


def in_range(words, x):
    def holds(part):
        ((found, test),) = ((m, t) for p, t in PHRASES.items() if (m := re.fullmatch(p, part)))
        return test(x, float(found[found.lastindex]))

    if ends := re.fullmatch(rf"{NUMBER}(?: to {NUMBER})?", words):
        return float(ends[1]) <= x <= float(ends[2] or ends[1])
    return words == "any value" or all(map(holds, words.split(" and ")))


def _fits(words, x):
    """`x` is a number, a level, None if missing, or a tuple that holds a missing code."""
    if words.startswith("the code "):
        return x == (words.removeprefix("the code "),)
    if words.startswith("missing") or x is None or isinstance(x, tuple):
        is_other = isinstance(x, tuple) and x[0] in re.findall(NUMBER, words)
        return words.startswith("missing") and (x is None or is_other)
    return words == f'"{x}"' if words.startswith('"') else in_range(words, x)


def _meets(sentence, values):
    name, words = sentence.split(" is ", 1)
    x = values[name.lower()]
    is_missing = x is None or isinstance(x, tuple)
    if words in ("missing", "not missing"):
        return is_missing == (words == "missing")
    if words.startswith("missing or anything but "):
        return not words.endswith(f'"{x}"')
    if is_missing:
        return words.endswith(", or is missing")
    return _fits(re.sub(r", or is missing| \(and not missing\)", "", words), x)


def score_by_hand(page, rows, column="Points"):
    """Add up the printed card. A row has its values under the card's own words, in lower case."""
    start = re.search(rf'class="box start".*?class="{column.lower()}">(-?\d+)', page, re.S)[1]
    markup = "".join(re.findall(r'<div class="box(?: again)?">.*?</div>', page, re.S))
    boxes = tables(markup.replace("<br><b>and</b>", " & "))

    def points(box, values):
        title = next(iter(box[0]))
        if unit := re.fullmatch(rf"for each unit; if missing, take {NUMBER}", box[0][title]):
            x = values[title.lower()]
            return int(box[0][column].split()[0]) * (x if isinstance(x, float) else float(unit[1]))
        if box[-1][title].startswith("otherwise"):
            holds = all(_meets(test, values) for test in box[0][title].split(" & "))
            return int(box[0 if holds else 1][column])
        named = [line for line in box if line[title] != "any other value"]
        fitting = [line for line in named if _fits(line[title], values[title.lower()])]
        (line,) = fitting or [line for line in box if line not in named]
        return int(line[column])

    return [int(start) + sum(points(box, values) for box in boxes) for values in rows]
