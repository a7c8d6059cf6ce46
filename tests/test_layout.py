import graphlib

import grimp


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph("dubito", cache_dir=None)
    # The top package names its public classes for type checkers, and is asked for the version.
    modules = graph.modules - {"dubito"}
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) >= modules
