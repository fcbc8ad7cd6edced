"""Calls from one compiled function to a large other one, by its address.

Numba copies a callee into each caller, and optimises it there again: seconds for each link of a
chain. A late call looks the callee's own code up when it first runs, and keeps the address.
"""

from functools import partial
from importlib import import_module
from typing import Any, TypeVar, cast

from numba import types
from numba.extending import intrinsic

from mercer.runtime.numba_internals import cgutils, ir

Function = TypeVar("Function")


def _compiled_for(function: Any, argument_types: tuple[Any, ...]) -> Any:
    function.compile(argument_types)
    return function.overloads[argument_types]


def _address(module: str, name: str, argument_types: tuple[Any, ...]) -> int:
    function = getattr(import_module(module), name)
    result = _compiled_for(function, argument_types)
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def _emit_look_up(context: Any, builder: Any, find: partial[int]) -> Any:
    """Return what ``find`` returned when this place first ran. Its exception is passed on."""
    slot = cgutils.add_global_variable(builder.module, cgutils.voidptr_t, "late_call")
    slot.linkage = "internal"
    slot.initializer = cgutils.voidptr_t(None)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        finder = python.unserialize(python.serialize_object(find))
        with builder.if_then(cgutils.is_not_null(builder, finder)):
            found = python.call_function_objargs(finder, [])
            with builder.if_then(cgutils.is_not_null(builder, found)):
                builder.store(python.long_as_voidptr(found), slot)
            python.decref(found)
        python.decref(finder)
        has_failed = cgutils.is_not_null(builder, python.err_occurred())
        python.gil_release(lock)
        with builder.if_then(has_failed):
            context.call_conv.return_exc(builder)
    return builder.load(slot)


def late(function: Function) -> Function:
    """Return a ``compiled`` function in the form that compiled code calls, without keywords."""
    source = cast(Any, function).py_func

    def declare(typing_context: Any, *arguments: Any) -> Any:
        argument_types = tuple(types.unliteral(each) for each in arguments)
        result_type = _compiled_for(function, argument_types).signature.return_type
        find = partial(_address, source.__module__, source.__name__, argument_types)

        def emit(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            convention = context.call_conv
            kind = ir.PointerType(convention.get_function_type(result_type, argument_types))
            callee = builder.bitcast(_emit_look_up(context, builder, find), kind)
            values = cgutils.unpack_tuple(builder, packed[0])
            status, result = convention.call_function(
                builder, callee, result_type, argument_types, values
            )
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return result

        return result_type(types.StarArgTuple.from_types(argument_types)), emit

    call = intrinsic(declare)
    call.py_func = source  # The callers' cache depends on what it returns.
    return call
