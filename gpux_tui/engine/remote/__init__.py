"""The other machine's side of an ssh connection. It needs nothing but the standard library."""
