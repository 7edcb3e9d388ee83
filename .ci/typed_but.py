"""A mypy plugin that checks `model.but(field=value)` against the model's fields."""

from collections.abc import Callable

from mypy.nodes import ARG_NAMED_OPT, Var
from mypy.plugin import MethodSigContext, Plugin
from mypy.types import FunctionLike, Instance, get_proper_type


def _with_fields(context: MethodSigContext) -> FunctionLike:
    model = get_proper_type(context.type)
    if not isinstance(model, Instance):
        return context.default_signature
    fields = {
        name: symbol.node.type
        for base in reversed(model.type.mro)
        if base.fullname.startswith("torchmatrix.")
        for name, symbol in base.names.items()
        if isinstance(symbol.node, Var) and symbol.node.type
    }
    return context.default_signature.copy_modified(
        arg_names=list(fields),
        arg_types=list(fields.values()),
        arg_kinds=[ARG_NAMED_OPT] * len(fields),
    )


class TypedBut(Plugin):
    def get_method_signature_hook(
        self, fullname: str
    ) -> Callable[[MethodSigContext], FunctionLike] | None:
        return _with_fields if fullname.endswith(".but") else None


def plugin(version: str) -> type[Plugin]:
    return TypedBut
