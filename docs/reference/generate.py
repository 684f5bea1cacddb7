"""Writes the API reference from the docstrings: `python docs/reference/generate.py`."""

import dataclasses
import functools
import importlib
import inspect
import re
import textwrap
from pathlib import Path

FOLDER = Path(__file__).parent
# The modules on each page. What several of them export is described on the last of those pages.
PAGES = {
    "graphcell": ["graphcell"],
    "context": ["graphcell.context", "graphcell.log"],
    "common": ["graphcell.common.dtype", "graphcell.common.initializer"],
    "ops": ["graphcell.ops"],
    "train": [
        "graphcell.train",
        "graphcell.train.amp",
        "graphcell.train.callback",
        "graphcell.train.dataset_helper",
        "graphcell.train.loss_scale_manager",
        "graphcell.train.lr_scheduler",
        "graphcell.train.serialization",
    ],
    "nn": ["graphcell.nn"],
    "dataset": [
        "graphcell.dataset",
        "graphcell.dataset.config",
        "graphcell.dataset.transforms",
        "graphcell.dataset.vision",
    ],
    "parallel": ["graphcell.parallel", "graphcell.communication"],
    "models": ["graphcell.models"],
    "exchange": ["graphcell.exchange"],
}
PROPERTIES = (property, functools.cached_property)
CONSTRUCTORS = ("__init__", "__new__")
NOTICE = "<!-- Written by generate.py from the docstrings. Edit those, then run it. -->"


def exported(module):
    loaded = importlib.import_module(module)
    names = sorted(set(loaded.__all__), key=lambda name: (name.lower(), name))
    return [(name, getattr(loaded, name)) for name in names if not inspect.ismodule(getattr(loaded, name))]


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("graphcell")


def docstring(thing):
    """Without those that Python makes up, which differ between its versions."""
    text = inspect.cleandoc(thing.__doc__ or "") if isinstance(thing, PROPERTIES) or is_ours(thing) else ""
    is_made_up = inspect.isclass(thing) and text.startswith((f"{thing.__name__}(", "An enumeration"))
    return "" if is_made_up else text


class Shown(str):
    __repr__ = str.__str__


def signature(function, is_method=False):
    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty:
            default = Shown("..." if re.search("<|\n", repr(default)) else repr(default))
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = list(inspect.signature(function).parameters.values())[is_method:]
    return str(inspect.Signature([plain(each) for each in parameters if not each.name.startswith("_")]))


def members(kind, public):
    """The public members, with those of base classes that have no entry of their own."""
    found = {}
    for base in reversed([base for base in kind.__mro__ if is_ours(base)]):
        if base is not kind and id(base) in public:
            found.clear()
        else:
            found |= {name: member for name, member in vars(base).items() if not name.startswith("_")}
    return sorted(found.items())


def described_members(kind, public):
    """(name, arguments, docstring) of each public method and property. A property has no arguments."""
    for name, member in members(kind, public) if inspect.isclass(kind) else ():
        function = member.__func__ if isinstance(member, classmethod | staticmethod) else member
        if inspect.isfunction(function):
            yield name, signature(function, not isinstance(member, staticmethod)), docstring(function)
        elif isinstance(member, PROPERTIES):
            yield name, "", docstring(member)


def arguments_of(thing):
    """The signature of a function, a constructor or a ready operator, or "" if it has none of ours."""
    if inspect.isclass(thing):
        constructors = [
            vars(base)[name] for base in thing.__mro__ for name in CONSTRUCTORS if name in vars(base)
        ]
        first = getattr(constructors[0], "__func__", constructors[0])
        has_arguments = is_ours(thing) and (is_ours(inspect.unwrap(first)) or dataclasses.is_dataclass(thing))
        # A constructor that takes anything only refuses it.
        return signature(first, is_method=True).replace("(*args, **kwargs)", "()") if has_arguments else ""
    function = getattr(thing, "_apply", thing)
    return signature(function) if inspect.isroutine(inspect.unwrap(function)) and is_ours(function) else ""


def class_entry(name, kind, public):
    call = f"`{name}{arguments_of(kind)}`"
    if base := next((base for base in kind.__mro__[1:] if id(base) in public), None):
        call += f", a {public[id(base)]}"
    lines = [
        f"- `{member}{arguments}`" + (f": {textwrap.indent(text, '  ').lstrip()}" if text else "")
        for member, arguments, text in described_members(kind, public)
    ]
    return [call, docstring(kind), "\n".join(lines)]


def entry(name, thing, public):
    if inspect.isclass(thing) and is_ours(thing):
        return class_entry(name, thing, public)
    if id(type(thing)) in public and callable(thing):
        inputs_left_out = re.sub(r"^\([\w, ]*\): ", "", docstring(type(thing)))
        return [f"`{name}{arguments_of(thing)}`, a ready {public[id(type(thing))]}", inputs_left_out]
    if arguments := arguments_of(thing):
        return [f"`{name}{arguments}`", docstring(thing)]
    if callable(thing):
        return [docstring(thing) if is_ours(thing) else f"Python's `{getattr(thing, '__name__', name)}`."]
    return [f"`{thing!r}`"]


def is_named(name, thing):
    return getattr(thing, "__name__", None) == name


def homes():
    """For each public object, the module and the name under which it is described."""
    found = {}
    for page, modules in PAGES.items():
        for module in modules:
            # Of several names, its own comes last, or else the shortest.
            for name, thing in sorted(exported(module), key=lambda item: (is_named(*item), -len(item[0]))):
                if callable(thing) and is_ours(thing):
                    found[id(thing)] = page, module, name
    return found


def pages():
    """The text of each file."""
    where, texts = homes(), {}
    public = {key: f"[`{name}`]({page}.md#{name.lower()})" for key, (page, module, name) in where.items()}
    for page, modules in PAGES.items():
        parts = [NOTICE]
        for module in modules:
            parts.append(f"# {module}")
            for name, thing in exported(module):
                is_home = where.get(id(thing), (page, module, name)) == (page, module, name)
                parts.append(f"### {name}")
                parts += entry(name, thing, public) if is_home else [f"The same as {public[id(thing)]}."]
        texts[f"{page}.md"] = "\n\n".join(filter(None, parts)) + "\n"
    rows = [f"| [{page}]({page}.md) | `{'`, `'.join(modules)}` |" for page, modules in PAGES.items()]
    table = "\n".join(["| Page | Modules |", "|---|---|", *rows])
    return texts | {"README.md": f"{NOTICE}\n\n# API reference\n\n{table}\n"}


def signatures():
    """The arguments of everything that the reference describes, by its dotted name."""
    where, found = homes(), {}
    for _, module, name in where.values():
        thing = getattr(importlib.import_module(module), name)
        found[f"{module}.{name}"] = arguments_of(thing)
        for member, arguments, _ in described_members(thing, where):
            found[f"{module}.{name}.{member}"] = arguments
    return found


def undocumented():
    """The public classes, functions and members with no docstring. An override may rely on its base's."""
    where, missing = homes(), []
    for _, module, name in where.values():
        thing = getattr(importlib.import_module(module), name)
        if (inspect.isclass(thing) or inspect.isfunction(thing)) and not docstring(thing):
            missing.append(f"{module}.{name}")
        for member, _, text in described_members(thing, where):
            if not text and not inspect.getdoc(getattr(thing, member)):
                missing.append(f"{module}.{name}.{member}")
    return missing


if __name__ == "__main__":
    for file, text in pages().items():
        (FOLDER / file).write_text(text, encoding="utf-8")
    for name in undocumented():
        print(f"No docstring: {name}")
