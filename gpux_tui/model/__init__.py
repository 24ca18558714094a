"""Reading a ModelProto: its graph, shapes and cost, and inputs that fit it."""
