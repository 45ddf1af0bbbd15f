"""The training path of the causal CNN: all members at once, gradients by hand.

On a network this small, allocating, slicing and recording for autograd cost more
than the arithmetic. So every buffer and view is made once, and maps have shape
(members, channels, length, patients): a window is then a few contiguous blocks, and
a layer one batched matrix product. The tests compare all of it with autograd.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skdtm.nn._network import Network
from skdtm.nn.causal._network import CausalNetwork

Tensors = dict[str, Tensor]

_MIN_ROWS = 32


class CausalStack(Network):
    """Copies of the members' weights, trained together; its latent is their mean."""

    def __init__(self, members: Sequence[CausalNetwork], criterion: nn.Module) -> None:
        super().__init__()
        self.members = tuple(members)  # in a tuple, they are not submodules
        self.criterion = criterion
        self._work: _Pass | None = None
        self._shapes = {name: w.shape for name, w in members[0].named_parameters()}
        # The output layer reads a map position by position, a pass channel by channel.
        inputs = torch.arange(members[0].output.in_features).view(
            -1, members[0].filters
        )
        maps = inputs.split(list(members[0].map_lengths.values()))
        self._order = torch.cat([entries.T.flatten() for entries in maps])

        stacked = {
            name: torch.stack([m.get_parameter(name).detach().cpu() for m in members])
            for name in self._shapes
        }
        stacked["output.weight"] = stacked["output.weight"][:, :, self._order]
        # Two parameters make the cheapest step. Only the 2D one is decayed.
        flat = [[stacked[n].flatten() for n in self._names(ndim)] for ndim in (2, 1)]
        self.matrices = nn.Parameter(torch.cat(flat[0])[None])
        self.biases = nn.Parameter(torch.cat(flat[1]))

    def head(self, features: Tensor | None, table: Tensor) -> Tensor:
        """Return the members' mean logits, without a gradient."""
        work = self._pass(_MIN_ROWS)
        pieces = table[:, None].split(work.n_rows)
        return torch.cat([work.forward(piece).mean(dim=1) for piece in pieces])

    def loss(self, latent: Tensor, targets: Mapping[str, Tensor]) -> Tensor:
        """Return each row's loss."""
        return self.criterion(latent, targets["stratum"].flatten())

    def objective(
        self, inputs: Mapping[str, Tensor], targets: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the mean loss of a batch whose axes are (patients, members, ...).

        Its backward pass sets the gradients, and must precede the next batch.
        """
        work = self._pass(len(inputs["table"]))

        def backward(grad: Tensor) -> None:
            self.matrices.grad, self.biases.grad = work.backward(grad)

        logits = work.forward(inputs["table"]).flatten(0, 1).requires_grad_()
        logits.register_hook(backward)
        return {
            "task": (self.loss(logits, targets) * targets["weight"].flatten()).mean()
        }

    @torch.no_grad()
    def separate(self) -> Sequence[CausalNetwork]:
        """Hand each member its share of the weights."""
        weights = self.unpack(self.matrices.cpu(), self.biases.cpu())
        weights["output.weight"] = weights["output.weight"][:, :, self._order.argsort()]
        for m, member in enumerate(self.members):
            for name, own in member.named_parameters():
                own.copy_(weights[name][m].view_as(own))
        return self.members

    def unpack(self, matrices: Tensor, biases: Tensor) -> Tensors:
        """View flat weights or gradients by name, as (members, rows, columns)."""
        views, n_members = {}, len(self.members)
        for flat, ndim in [(matrices, 2), (biases, 1)]:
            names = self._names(ndim)
            sizes = [n_members * self._shapes[name].numel() for name in names]
            pieces = flat.detach().view(-1).split(sizes)
            for name, piece in zip(names, pieces, strict=True):
                views[name] = piece.view(n_members, self._shapes[name][0], -1)
        return views

    def _names(self, ndim: int) -> list[str]:
        return [name for name, shape in self._shapes.items() if len(shape) == ndim]

    def _pass(self, n_rows: int) -> "_Pass":
        if self._work is None or self._work.n_rows < n_rows:
            self._work = _Pass(self, max(n_rows, _MIN_ROWS))
        return self._work


class _Pass:
    """Forward and backward passes of up to `n_rows` rows; d_x is the gradient of x."""

    def __init__(self, stack: CausalStack, n_rows: int) -> None:
        net, n_members = stack.members[0], len(stack.members)
        self.n_rows = n_rows
        self.grads = torch.zeros_like(stack.matrices), torch.zeros_like(stack.biases)
        weights, grads = (
            stack.unpack(stack.matrices, stack.biases),
            stack.unpack(*self.grads),
        )

        def pair(*shape: int) -> tuple[Tensor, ...]:
            return self.grads[1].new_zeros(2, n_members, *shape, n_rows).unbind()

        def layer(name: str) -> list[Tensor]:
            parts = "weight", "bias"
            return [x[f"{name}.{part}"] for x in (weights, grads) for part in parts]

        n_terms, width = net.embedding.shape
        self.positions = net.positions.to(stack.biases.device)
        self.embedding = weights["embedding"].mT[..., None]
        self.d_embedding = grads["embedding"].mT
        self.table, _ = pair(1, n_terms)
        self.terms, _ = pair(width, n_terms)
        self.x, self.d_x = pair(width, net.length)

        self.flat, self.d_flat = pair(net.output.in_features)
        sizes = [net.filters * length for length in net.map_lengths.values()]
        pieces = zip(
            self.flat.split(sizes, 1), self.d_flat.split(sizes, 1), strict=True
        )
        maps = {
            name: tuple(x.unflatten(1, (net.filters, -1)) for x in piece)
            for name, piece in zip(net.map_lengths, pieces, strict=True)
        }
        first = maps.get("first") or pair(net.filters, net.length)
        self.unread = None if "first" in maps else first[1]
        self.layers: list[_Conv | _Pool] = [
            _Conv(*layer("first.linear"), source=(self.x, self.d_x), target=first)
        ]
        if "pooled" in maps:
            self.layers.append(_Pool(first, maps["pooled"]))
        if "strided" in maps:
            parts = layer("strided.linear")
            self.layers.append(_Conv(*parts, source=first, target=maps["strided"]))
        self.weight, self.bias, self.d_weight, self.d_bias = layer("output")

    def forward(self, tables: Tensor) -> Tensor:
        """Map (patients, members or 1, terms) to (patients, members, classes)."""
        self.table[:, 0, :, : len(tables)] = tables.permute(1, 2, 0)
        torch.mul(self.embedding, self.table, out=self.terms)
        self.x.zero_().index_add_(2, self.positions, self.terms)
        for layer in self.layers:
            layer.forward()
        logits = torch.baddbmm(self.bias, self.weight, self.flat)
        return logits.permute(2, 0, 1)[: len(tables)]

    def backward(self, grad: Tensor) -> tuple[Tensor, Tensor]:
        """Turn the gradient of the last logits into that of the stack's parameters."""
        grad = grad.unflatten(0, (-1, len(self.flat))).permute(1, 2, 0)
        # The spare rows still hold an earlier batch, which must not count.
        grad = F.pad(grad, (0, self.n_rows - grad.shape[2])).contiguous()
        torch.bmm(grad, self.flat.mT, out=self.d_weight)
        torch.sum(grad, 2, keepdim=True, out=self.d_bias)
        torch.bmm(self.weight.mT, grad, out=self.d_flat)
        self.d_x.zero_()
        if self.unread is not None:
            self.unread.zero_()
        for layer in reversed(self.layers):
            layer.backward()
        torch.index_select(self.d_x, 2, self.positions, out=self.terms)
        self.d_embedding.copy_(self.terms.mul_(self.table).sum(3))
        return self.grads


class _Conv:
    """`CausalConv` between two maps, each given with the buffer of its gradient."""

    def __init__(
        self, *parameters: Tensor, source: Sequence[Tensor], target: Sequence[Tensor]
    ) -> None:
        self.weight, self.bias, self.d_weight, self.d_bias = parameters
        self.y, self.d_y = (x.flatten(2) for x in target)
        n_members, channels, _, n_rows = source[0].shape
        size, length = self.weight.shape[2] // channels, target[0].shape[2]
        stride = source[0].shape[2] // length
        both = self.y.new_zeros(2, n_members, size, channels, length, n_rows)
        self.windows, self.d_windows = both.flatten(4).flatten(2, 3)
        self.scratch = self.y.new_empty(self.y.shape)
        # What each tap reads. The first entries of early taps stay zero, as padding.
        self.taps, self.d_taps = [], []
        for k in range(size):
            offset = k + stride - size
            skipped = min(length, max(0, -(offset // stride)))
            start = max(0, offset + skipped * stride)
            read = [x[:, :, start::stride][:, :, : length - skipped] for x in source]
            self.taps.append((both[0, :, k, :, skipped:], read[0]))
            self.d_taps.append((both[1, :, k, :, skipped:], read[1]))

    def forward(self) -> None:
        for tap, x in self.taps:
            tap.copy_(x)
        torch.baddbmm(self.bias, self.weight, self.windows, out=self.scratch)
        torch.clamp_min(self.scratch, 0, out=self.y)

    def backward(self) -> None:
        grad = self.scratch.gt_(0).mul_(self.d_y)
        torch.bmm(grad, self.windows.mT, out=self.d_weight)
        torch.sum(grad, 2, keepdim=True, out=self.d_bias)
        torch.bmm(self.weight.mT, grad, out=self.d_windows)
        for d_tap, d_x in self.d_taps:
            d_x.add_(d_tap)


class _Pool:
    """The larger of each two neighbours; on a tie, the gradient goes to the first."""

    def __init__(self, source: Sequence[Tensor], target: Sequence[Tensor]) -> None:
        self.even, self.d_even = (x[:, :, ::2] for x in source)
        self.odd, self.d_odd = (x[:, :, 1::2] for x in source)
        self.y, self.d_y = target

    def forward(self) -> None:
        torch.maximum(self.even, self.odd, out=self.y)

    def backward(self) -> None:
        to_odd = self.y.gt_(self.even).mul_(self.d_y)
        self.d_odd.add_(to_odd)
        self.d_even.add_(self.d_y.sub_(to_odd))
