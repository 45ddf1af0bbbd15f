import pytest


@pytest.fixture(
    params=[
        ((2, 13, 10, 7), "3d"),
        ((1, 2, 9, 6), "3d"),
        ((1, 11, 8, 1), "3d"),
        ((2, 11, 8, 3), "2d"),
    ],
    ids=["odd", "thin", "slice", "2d"],
)
def case(request, build):
    """A frozen backbone of three blocks, and the shape of one scan for it."""
    shape, conv = request.param
    return build((1, *shape), (4, 5, 6), conv)[0].requires_grad_(False), shape
