"""How much arithmetic a model needs."""

from opweave.frontends import read_files
from opweave.frontends.files import Files
from opweave.frontends.translation import Scope, translate
from opweave.ir import dims
from opweave.ir.graph import Graph
from opweave.ir.prims.contraction import Conv, MatMul
from opweave.ir.types import TensorType
from opweave.passes.rewriting import remove_dead_nodes


def operations(path, feeds):
    """Two for each multiply-add of the products and convolutions as the file states them, before any Winograd."""
    source = read_files(Files(path), None)
    scope = Scope(Graph(), source.files, source.graph.constants)
    for name, array in feeds.items():
        # Scalars such as a sample rate choose between branches.
        is_setting = array.ndim == 0
        scope.values[name] = (
            scope.graph.constant(array) if is_setting else scope.graph.add_input(TensorType(array.dtype, array.shape))
        )
    scope.graph.outputs = translate(scope, source.graph.needed_for(source.graph.outputs), source.graph.outputs)
    total = 0
    for node in remove_dead_nodes(scope.graph).nodes:
        if isinstance(node.op, MatMul | Conv):
            weights = node.inputs[1].shape
            total += 2 * node.output.size * (dims.product(weights[:-1]) if isinstance(node.op, Conv) else weights[-2])
    return total
