import numpy as np
import pytest
import tensorflow as tf

from recsim_ope import ops


def dense(supports, weights, atoms):
    spacing = (atoms[-1] - atoms[0]) / (len(atoms) - 1)
    distance = tf.abs(tf.clip_by_value(supports, atoms[0], atoms[-1])[..., None] - atoms)
    return tf.reduce_sum(weights[..., None] * tf.nn.relu(1 - distance / spacing), 1)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
@pytest.mark.parametrize("count", [2, 51, 1001])
def test_matches_the_dense_projection(count, scale):
    rng = np.random.default_rng(count)
    atoms = scale * np.linspace(-10, 10, count)
    supports, weights = 8 * scale * rng.normal(size=(3, count)), rng.normal(size=(3, count))
    supports[0] = atoms
    result = ops.project_distribution(
        *map(np.float32, (supports, weights, atoms)), validate_args=True
    )
    np.testing.assert_allclose(result, dense(supports, weights, atoms), atol=1e-6 * count)


def test_gradients_match_the_dense_projection(run):
    rng = np.random.default_rng(0)
    atoms, probe = np.linspace(-1, 1, 9), rng.normal(size=9)

    def gradients(project, *arrays):
        sources = [tf.convert_to_tensor(a) for a in arrays]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            loss = project(*sources, atoms) * probe
        return tape.gradient(loss, sources)

    arrays = list(rng.normal(size=(2, 4, 9)))
    result = run(lambda *a: gradients(ops.project_distribution, *a), arrays)
    np.testing.assert_allclose(result, gradients(dense, *arrays), atol=1e-9)


def test_nan_stays_in_its_row_and_infinity_goes_to_the_ends(run):
    arrays = [
        np.float32([[np.nan, 0], [-np.inf, np.inf]]),
        np.float32([[1, 1], [1, 2]]),
        np.float32([0, 1]),
    ]
    result = run(lambda *a: ops.project_distribution(*a), arrays)
    np.testing.assert_array_equal(result, [[np.nan, np.nan], [1, 2]])


WRONG_SHAPES = [
    ((2, 3), (2, 4), (3,)),
    ((2, 3), (1, 3), (3,)),
    ((2, 3), (2, 3), (4,)),
    ((2, 3), (2, 3), ()),
    ((2, 3), (2, 3), (1, 3)),
    ((3,), (3,), (3,)),
]


def counting(shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def validate_unknown_ranks(*arrays):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        inputs = [tf.compat.v1.placeholder(tf.float32) for _ in arrays]
        return session.run(
            ops.project_distribution(*inputs, True), dict(zip(inputs, arrays, strict=True))
        )


@pytest.mark.parametrize("shapes", WRONG_SHAPES)
def test_wrong_shapes_raise(shapes):
    with pytest.raises(ValueError, match="are incompatible"):
        ops.project_distribution(*map(counting, shapes))
    with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
        validate_unknown_ranks(*map(counting, shapes))


def test_right_shapes_of_unknown_rank_pass():
    assert validate_unknown_ranks([[0.5, 9]], [[2, 1]], [0, 1]).tolist() == [[1, 2]]


@pytest.mark.parametrize("atoms", [[2, 1, 0], [0, 1, 2.01], [1, 1, 1]])
def test_uneven_or_falling_atoms_fail_validation(atoms):
    with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
        ops.project_distribution(np.ones((1, 3)), np.ones((1, 3)), np.float32(atoms), True)
