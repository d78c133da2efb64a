"""Drops the arguments that a function no longer uses, from it and from all that call it."""

from graphwright.analysis.ops import has_dataflow_control
from graphwright.graph.body import Body
from graphwright.graph.calls import callees_first, callers
from graphwright.graph.dtypes import dtype_of
from graphwright.graph.traits import Trait
from graphwright.passes.library import Library, header_of
from graphwright.passes.sweep import sweep_function

_REASON = "The function no longer uses some of its arguments."


def drop_unused_arguments(library: Library) -> None:
    """From the functions that have changed, so that their callers can let the values go."""
    editor, graph = library.editor, library.editor.graph
    by_function = callers(graph)
    # There an argument may be all that ties a call to its branch or its loop.
    with_dataflow = set(filter(has_dataflow_control, graph.bodies())) if by_function else set()
    changed = {function for function, _ in editor.touched}
    for function in callees_first(graph):
        if function.name not in changed or function.header.signature.attr:
            continue
        sweep_function(library, function, "Nothing in the function needs it.")
        calls = by_function.get(function, [])
        count, returned = len(function.arguments), function.returned()
        outside = [graph.outside_calls[call.name] for call in calls if call.body is None]
        given = max((count - len(call.captures) for call in outside), default=0)
        kept = [
            at
            for at, name in enumerate(function.arguments)
            if at < given or function.consumer_count(name) or name in returned
        ]
        if len(kept) == count or not library.is_used_only_by(function, calls):
            continue
        if any(
            b is not None and (b[n].op not in Trait.CALL or b in with_dataflow) for b, n, _ in calls
        ):
            continue
        _keep_arguments(library, function, kept)
        for body, name, _ in calls:
            if body is None:
                call = graph.outside_calls[name]
                bound = (at - count for at in kept if at >= count - len(call.captures))
                captures = tuple(call.captures[at] for at in bound)
                graph.outside_calls[name] = call._replace(captures=captures)
                continue
            data, types = body.data(node := body[name]), node.get_list("Tin", "type")
            inputs = body.spell_all([*(data[at] for at in kept), *body.controls(node)])
            attrs = {
                "Tin": [dtype_of(types[at]) for at in kept],
                "_read_only_resource_inputs": None,
            }
            editor.replace(body, node.changed(inputs=inputs, attrs=attrs), _REASON)
            changed.add(body.name)


def _keep_arguments(library: Library, function: Body, kept: list[int]) -> None:
    old, header = function.header, header_of(function)
    del header.signature.input_arg[:]
    header.arg_attr.clear()
    header.resource_arg_unique_id.clear()
    for position, at in enumerate(kept):
        header.signature.input_arg.append(old.signature.input_arg[at])
        if at in old.arg_attr:
            header.arg_attr[position].CopyFrom(old.arg_attr[at])
        if at in old.resource_arg_unique_id:
            header.resource_arg_unique_id[position] = old.resource_arg_unique_id[at]
    if "_input_shapes" in old.attr:
        shapes, new = old.attr["_input_shapes"].list.shape, header.attr["_input_shapes"].list.shape
        del new[:]
        new.extend(shapes[at] for at in kept if at < len(shapes))
    library.editor.set_function(header, _REASON)
