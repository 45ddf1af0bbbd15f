import numpy as np
import pytest
import torch

from skdtm.nn import (
    FusionLayer,
    GeneEncoder,
    GraphConvolution,
    NormalizedAdjacency,
    TabularTransformer,
    VisionTransformer,
)
from skdtm.nn.backbones._attention import AttentionBlock

EDGES = np.array([[0, 1], [0, 2], [1, 2], [2, 3], [5, 3]])  # node 4 stands alone
WEIGHTS = np.array([1.0, 0.5, 2.0, 1.0, 0.25])


@pytest.fixture(autouse=True)
def seed():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def dense_adjacency(mask=1.0):
    matrix = np.eye(6)
    matrix[tuple(EDGES.T)] = matrix[tuple(EDGES.T[::-1])] = WEIGHTS
    scale = matrix.sum(axis=1) ** -0.5
    matrix[tuple(EDGES.T)] = matrix[tuple(EDGES.T[::-1])] = WEIGHTS * mask
    return torch.tensor(scale[:, None] * matrix * scale, dtype=torch.float32)


def assert_same_with_gradients(ours, theirs, nodes):
    torch.testing.assert_close(ours, theirs)
    direction = torch.randn_like(ours)
    gradients = [torch.autograd.grad(x, nodes, direction)[0] for x in (ours, theirs)]
    torch.testing.assert_close(*gradients)


def test_graph_convolution_matches_the_dense_formula():
    layer, nodes = GraphConvolution(3, 4), torch.randn(6, 2, 3, requires_grad=True)
    ours = layer(nodes, NormalizedAdjacency(6, EDGES, WEIGHTS))
    dense = layer.linear(torch.einsum("ij,jnf->inf", dense_adjacency(), nodes))
    assert_same_with_gradients(ours, dense, nodes)


def test_graph_convolution_matches_torch_geometric():
    # From its GCNConv, version 2.8.1. Installed, it would slow every import of skorch.
    theirs = [6.513104, 11.617738, 18.626011, 31.112206, 50.5, 62.870277]
    layer, nodes = GraphConvolution(1, 1), torch.arange(1.0, 7).square()[:, None, None]
    layer.linear.weight.data.fill_(2), layer.linear.bias.data.fill_(0.5)
    ours = layer(nodes, NormalizedAdjacency(6, EDGES, WEIGHTS))
    torch.testing.assert_close(ours.ravel(), torch.tensor(theirs))


def test_each_patient_has_an_edge_mask_of_their_own():
    nodes, masks = torch.randn(6, 2, 3), torch.rand(2, len(EDGES))
    ours = NormalizedAdjacency(6, EDGES, WEIGHTS)(nodes, masks)
    for i, mask in enumerate(masks.numpy()):
        torch.testing.assert_close(ours[:, i], dense_adjacency(mask) @ nodes[:, i])


def test_gene_pooling_tells_symmetric_genes_apart():
    encoder = GeneEncoder([0, 1], [0, 0], NormalizedAdjacency(2, [[0, 1]]))
    first, second = encoder(torch.eye(2))
    assert (first - second).abs().max() > 1e-4


def test_smoothing_keeps_kinds_of_value_apart():
    encoder = GeneEncoder([0, 0, 1], [0, 1, 0], NormalizedAdjacency(2, [[0, 1]]))
    smooth = encoder.design(torch.tensor([[2.0, 8.0, 4.0]]))[0, 3:]
    torch.testing.assert_close(smooth, torch.tensor([3.0, 4.0, 3.0]))


def test_attention_matches_torch():
    block, tokens = AttentionBlock(8), torch.randn(3, 5, 8)
    present = torch.tensor([[True, True, False, True, False]] * 3)
    oracle = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    oracle.in_proj_weight.data = torch.cat([block.query.weight, block.key_value.weight])
    oracle.in_proj_bias.data = torch.cat([block.query.bias, block.key_value.bias])
    oracle.out_proj.load_state_dict(block.project.state_dict())
    normed = block.norm(tokens)
    mixed = tokens + oracle(normed, normed, normed, key_padding_mask=~present)[0]
    torch.testing.assert_close(
        block(tokens, present), mixed + block.feed_forward(mixed)
    )


@pytest.mark.parametrize("shape", [(17, 23, 9), (45, 31, 1), (1, 20, 20), (2, 1, 3)])
def test_vision_transformer_sees_every_corner_with_few_tokens(shape):
    encoder = VisionTransformer(2, shape)
    assert np.prod(encoder.grid) <= 64
    image = torch.randn(8, 2, *shape, requires_grad=True)
    encoder(image).square().sum().backward()
    assert image.grad.abs().sum((0, 1)).min() > 0


def test_missing_value_differs_from_the_mean():
    at_mean, missing = TabularTransformer([0])(torch.zeros(2, 1), torch.eye(2)[:, 1:])
    assert (at_mean - missing).abs().max() > 1e-3


def test_time_is_added_to_its_measurement_where_known():
    timed, plain = (
        TabularTransformer([0, 1, 2], times={0: 2}),
        TabularTransformer([0, 1, 2]),
    )
    plain.load_state_dict(timed.state_dict())
    timed.transformer = plain.transformer = torch.nn.Identity()
    inputs = torch.randn(2, 3), torch.tensor([[0.0, 0, 0], [0, 0, 1]])
    changed = (timed(*inputs) != plain(*inputs)).any(2)
    assert changed.tolist() == [[True, False, False], [False, False, False]]


@pytest.mark.parametrize("fusion", ["gated", "attention", "early", "late"])
def test_only_present_modalities_inform_each_other(fusion):
    layer, tokens = FusionLayer(3, 8, fusion), torch.randn(1, 3, 8, requires_grad=True)
    features, gates = layer(tokens, torch.tensor([[True, True, False]]))
    (gradient,) = torch.autograd.grad((gates * features)[:, 0].square().sum(), tokens)
    assert gradient[0].any(1).tolist() == [True, fusion != "late", False]
    assert not gates[:, 2].any()
