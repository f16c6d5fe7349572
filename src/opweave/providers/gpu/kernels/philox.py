"""Random bits, a block for each thread."""

from __future__ import annotations

from opweave.ir.dims import Variable
from opweave.ir.dtypes import UINT64
from opweave.ir.graph import Node
from opweave.ir.prims.philox import Philox, scrambled
from opweave.loops.fusion import Access
from opweave.providers.gpu.emitter import Emitter, groups_for, loops_of
from opweave.providers.gpu.kernels.registration import gpu_kernel
from opweave.providers.gpu.lowering import Lowering


@gpu_kernel(Philox, [Access.OFTEN, Access.OFTEN, Access.ONCE])
def philox(lowering: Lowering, node: Node) -> None:
    key, counter, offsets = map(lowering.composer().operand, node.inputs)
    block, emitter = Variable(node.output.shape[0]), Emitter(lowering.device, buffer := lowering.result(node.output))
    with emitter.each(loops_of(block)):
        words = [
            emitter.value(x[at,]).convert("zext", "i64") for x, count in ((key, 2), (counter, 4)) for at in range(count)
        ]
        start, high = words[2] | words[3] << 32, words[4] | words[5] << 32
        low = start + emitter.value(offsets[block.dim,])
        carry = emitter.f.compare("ult", low, start).convert("zext", "i64")
        for at, half in enumerate(scrambled((words[0], words[1]), low, high + carry)):
            emitter.put(buffer, 2 * block.dim + at, half, UINT64)
    lowering.launch(emitter, groups_for(block.extent))
