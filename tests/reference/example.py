"""Completes examples to modules, and matches a pass's output, by the rules of docs/reference/README.md."""

import re

FORMS = ["whole", "placed", "sharded", "local", "fragmented", "scheduled", "fused"]
FORMS += ["bufferized", "streamed", "allocated", "synchronized"]
DEFAULT_PLACEMENT = 'placement = #plait.placement<"">'
DEFAULT_STRATEGY = "plait.strategy {mesh = #plait.mesh<>}"
DEFAULT_GROUP = "plait.group {devices = array<i32: 0, 1, 2, 3>, mesh = #plait.mesh<dp = data 2, tp = tensor 2>}"
ONE_ACTION = "actions = #plait.actions<0[0]>"

ALIAS = r"([!#]\w+) = (.*)"
DECLARATION = r"(?:plait\.(?:strategy|rule|group|layer|declare_\w+)|plan\.global) "
LAUNCH = r"%\w+ = plan\.launch |plan\.done "
PREAMBLE = r"%\w+ = plait\.(?:input|state|control) "
# A printed line that a pass's "after" need not show.
OMISSIBLE = rf'(?:module |{DECLARATION}|plait\.entry |%\w+ = plait\.input |\w+\.fragment "" |plait\.yield$|\}}$).*\n'


def form_named_in(prose):
    found = re.search(rf"`({'|'.join(FORMS)})` (?:entr|to )", prose)
    return found[1] if found else "placed"


def statements(example):
    """Splits at the lines that are not indented, except for those that belong to a region."""
    return re.split(r"\n+(?=[^\s}^])", example.strip())


def take(pool, pattern):
    """Removes the statements that start with `pattern` from `pool`, and returns them."""
    taken = [statement for statement in pool if re.match(pattern, statement)]
    pool[:] = [statement for statement in pool if statement not in taken]
    return taken


def inputs_of(example):
    """The names of the values that it uses and does not define."""
    definitions = re.findall(r"^\s*(%[%\w, :]+) = |(%\w+): ", example, re.MULTILINE)
    defined = re.findall(r"%(\w+)", " ".join(map("".join, definitions)))
    return [name for name in dict.fromkeys(re.findall(r"%(\w+)", example)) if name not in defined]


def complete(example, form):
    def reached(other):
        return FORMS.index(form) >= FORMS.index(other)

    ops = statements(example)
    head = take(ops, ALIAS)
    if "plait.strategy" not in example:
        head.append(DEFAULT_STRATEGY)
    if "plait.group " not in example and reached("placed"):
        head.append(DEFAULT_GROUP)
    head += take(ops, DECLARATION)
    if "plait.entry" in example:
        return "\n".join(head + ops)
    preamble = [f'%{name} = plait.input {{name = "{name}"}} : !{name}' for name in inputs_of(example)]
    if reached("bufferized"):
        if "plan.fragment" not in example:
            launches = take(ops, LAUNCH)
            ops += ['plan.fragment "" group 0 attributes {phases = []} {', *launches, "}"]
    elif reached("fragmented") and "plait.fragment" not in example:
        preamble += take(ops, PREAMBLE)
        ops = ['plait.fragment "" {', *ops, "plait.yield", "}"]
    attributes = f"{ONE_ACTION}, {DEFAULT_PLACEMENT}" if reached("scheduled") else DEFAULT_PLACEMENT
    return "\n".join([*head, f'plait.entry "main" {form} attributes {{{attributes}}} {{', *preamble, *ops, "}"])


def without_default_placements(printed):
    placement = re.escape(DEFAULT_PLACEMENT)
    return re.sub(rf"( attributes)? \{{{placement}\}}|, {placement}|{placement}, ", "", printed)


def expand(text, aliases):
    return re.sub(
        r"[!#][\w.]+", lambda name: expand(aliases[name[0]], aliases) if name[0] in aliases else name[0], text
    )


def pattern_of(before, after):
    """A regular expression for the whole printed module that `after` stands for."""
    aliases = dict(re.findall(rf"^{ALIAS}", before + after, re.MULTILINE))
    after = expand(re.sub(rf"^{ALIAS}", "", after, flags=re.MULTILINE), aliases)
    bound = [name for name in inputs_of(before) if name in inputs_of(after)]
    parts = [rf'(?=[\s\S]*?(?P<v{name}>%\w+) = plait\.input \{{name = "{name}")' for name in bound]
    for token in re.findall(r"\.\.\.|%\w+|\w+|\n\s*|\S", f"\n{after.strip()}\n"):
        if token.isspace():
            parts.append(rf"(?:\s*^ *{OMISSIBLE})*?")
        elif token == "...":
            parts.append(r"[\s\S]*?")
        elif token[0] != "%":
            parts.append(r"\s*" + re.escape(token))
        elif token[1:] in bound:
            parts.append(rf"\s*(?P=v{token[1:]})\b")
        else:
            bound.append(token[1:])
            parts.append(rf"\s*(?P<v{token[1:]}>%\w+)\b")
    return re.compile("".join(parts) + r"\s*", re.MULTILINE)


def shows(before, after, printed):
    return pattern_of(before, after).fullmatch(without_default_placements(printed)) is not None
