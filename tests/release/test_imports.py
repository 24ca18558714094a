"""import-linter finds circles among siblings, but not one between a package and its own module."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def in_import_order(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    return list(TopologicalSorter(imports).static_order())


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("gpux_tui", "gpux_widgets", cache_dir=None)
    assert in_import_order(graph)
    # The package imports this module for types only.
    graph.add_import(importer="gpux_tui.api.runtime", imported="gpux_tui")
    with pytest.raises(CycleError):
        in_import_order(graph)
