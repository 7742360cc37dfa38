"""What `help()` shows of the public functions."""

import inspect
from typing import Any


def shorten_signatures(module: dict[str, Any]) -> None:
    """Leaves the types out of the signatures that a module's public functions and constructors show.

    Python spells each alias out, which would fill a screen. Type checkers and `typing.get_type_hints` still see them.
    """
    for name in module["__all__"]:
        function: Any = module[name].__init__ if inspect.isclass(module[name]) else module[name]
        if inspect.isfunction(function) and function.__module__.startswith("ndpool"):
            parameters = inspect.signature(function).parameters.values()
            bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
            vars(function)["__signature__"] = bare


def for_tensors(text: str | None) -> str | None:
    """The text of a NumPy function, for its namesake in `ndpool.torch`. There is none under `python -OO`."""
    return text and text.replace("np.array(", "torch.tensor(").replace(">>> ndpool.", ">>> ndpool.torch.")
