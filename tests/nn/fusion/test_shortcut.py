import torch

from skdtm.nn import ScanEncoder


def test_a_trace_holds_the_steps_that_the_features_came_from():
    torch.manual_seed(0)
    encoder, image = ScanEncoder(1, (9, 11, 5), width=8), torch.randn(2, 1, 9, 11, 5)
    features, attention, boxes = encoder.trace(image)
    torch.testing.assert_close(features[:, :8], encoder.vit(image))
    assert torch.equal(features[:, 8 : 8 + boxes[0].numel()], boxes.flatten(1))
    n_tokens = 1 + torch.Size(encoder.vit.grid).numel()
    assert [a.shape[2:] for a in attention] == [(n_tokens, n_tokens), (1, n_tokens)]
    gradients = torch.autograd.grad(features.square().sum(), attention)
    for layer, gradient in zip(attention, gradients, strict=True):
        torch.testing.assert_close(layer.sum(-1), torch.ones(layer.shape[:3]))
        assert gradient.any()


def test_a_patchs_value_goes_to_the_voxels_that_its_token_reads():
    torch.manual_seed(0)
    shape = (9, 11, 5)  # so that the last patches are cut off
    encoder = ScanEncoder(1, shape, width=8)
    image = torch.randn(1, 1, *shape, requires_grad=True)
    tokens = []
    encoder.vit.stem.register_forward_hook(lambda *a: tokens.append(a[2].flatten(2)))
    encoder(image)
    for patch, value in enumerate(torch.eye(tokens[0].shape[2])):
        token = tokens[0][..., patch].sum()
        read = torch.autograd.grad(token, image, retain_graph=True)[0][0, 0] != 0
        voxels = encoder.patches_to_voxels(value, shape)
        assert (voxels[read] > 0).all()
        torch.testing.assert_close(voxels.sum(), torch.tensor(1.0))
