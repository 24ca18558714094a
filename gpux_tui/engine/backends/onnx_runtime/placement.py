"""Finding out which provider ONNX Runtime gave each node to."""

from typing import Any

from .installation import runtime

NodeRows = list[list[Any]]  # Each node has [provider, name, operator], and perhaps its partition.


def reports_placement() -> bool:
    """Return whether a session can list its nodes. Before 1.24, only a profile tells."""
    return hasattr(runtime().InferenceSession, "get_provider_graph_assignment_info")


def placement_from_session(session: Any) -> NodeRows:
    nodes = []
    for index, partition in enumerate(session.get_provider_graph_assignment_info()):
        for node in partition.get_nodes():
            nodes.append([partition.ep_name, node.name, node.op_type, index])
    return nodes


def placement_from_profile(events: list[dict[str, Any]]) -> NodeRows:
    nodes = []
    for event in events:
        details = event.get("args", {})
        if "provider" in details and details.get("op_name"):
            name = event["name"].removesuffix("_kernel_time")
            nodes.append([details["provider"], name, details["op_name"]])
    return nodes
