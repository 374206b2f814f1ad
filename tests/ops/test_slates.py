import fractions
import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf

from recsim_ope import ops
from tests.ops import modes

TARGETS = [
    ops.compute_target_optimal_q,
    ops.compute_target_greedy_q,
    ops.compute_target_topk_q,
    ops.compute_target_sarsa,
]


def exact_worth(slate, no_click, s, q):
    s, q = ([fractions.Fraction(float(v[i])) for i in slate] for v in (s, q))
    return sum(a * b for a, b in zip(s, q, strict=True)) / (
        sum(s) + fractions.Fraction(float(no_click))
    )


def brute_force(size, no_click, s, q):
    slates = itertools.combinations(range(len(s)), size)
    return list(max(slates, key=lambda slate: exact_worth(slate, no_click, s, q)))


def plain_greedy(size, no_click, s, q):
    slate = []
    for _ in range(size):
        left = [i for i in range(len(s)) if i not in slate]
        slate.append(max(left, key=lambda i: exact_worth([*slate, i], no_click, s, q)))
    return sorted(slate)


def draw(kind, rng, shape=(40, 7)):
    no_click, s, q = rng.uniform(0.1, 2, shape[0]), rng.uniform(0, 2, shape), rng.normal(size=shape)
    if kind == "ties and zeros":
        no_click, s, q = np.ceil(no_click), rng.integers(0, 4, shape), rng.integers(-2, 3, shape)
    elif kind == "equal q":
        no_click, q = 0 * no_click, np.broadcast_to(q[:, :1], shape)
    elif kind == "negative scores":
        no_click, s = no_click + 4, s - 0.5
    elif kind in ("huge", "tiny"):
        scale = 1e30 if kind == "huge" else 1e-30
        no_click, s, q = no_click * scale, s * scale, q * scale
    elif kind == "wide":
        s = 10 ** rng.uniform(-20, 20, shape)
    return [np.asarray(a, np.float32) for a in (no_click, s, q)]


@pytest.mark.parametrize("size", [1, 2, 4, 7])
@pytest.mark.parametrize(
    "kind", ["plain", "ties and zeros", "equal q", "negative scores", "huge", "tiny"]
)
def test_optimal_slate_is_the_first_best_set(kind, size):
    arrays = draw(kind, np.random.default_rng(size))
    slates = ops.select_slate_optimal(size, *arrays).numpy()
    for slate, *row in zip(slates, *arrays, strict=True):
        best = brute_force(size, *row)
        assert slate.tolist() == best[1::-1] + best[2:]


@pytest.mark.parametrize("size", [1, 3])
def test_scores_forty_orders_apart_lose_no_worth(size):
    arrays = draw("wide", np.random.default_rng(0), (200, 7))
    for slate, *row in zip(ops.select_slate_optimal(size, *arrays).numpy(), *arrays, strict=True):
        best = exact_worth(brute_force(size, *row), *row)
        assert float(exact_worth(slate, *row)) == pytest.approx(float(best), rel=1e-12)


def test_ties_break_alike_in_every_mode(run):
    arrays = draw("ties and zeros", np.random.default_rng(0))
    selects = ops.select_slate_optimal, ops.select_slate_greedy, ops.select_slate_topk
    optimal, greedy, top = run(lambda *a: [select(3, *a) for select in selects], arrays)
    rows = list(zip(*arrays, strict=True))
    assert np.sort(optimal).tolist() == [brute_force(3, *row) for row in rows]
    assert greedy[..., 0].tolist() == [plain_greedy(3, *row) for row in rows]
    assert top.tolist() == np.argsort(-arrays[1] * arrays[2], kind="stable")[:, :3].tolist()


def test_leading_dimensions_are_batches():
    _, s, q = draw("plain", np.random.default_rng(0), (6, 5))
    nested = ops.select_slate_optimal(2, 1.0, s.reshape(2, 3, 5), q.reshape(2, 3, 5))
    one_by_one = [ops.select_slate_optimal(2, 1.0, *row) for row in zip(s, q, strict=True)]
    np.testing.assert_array_equal(nested, np.reshape(one_by_one, (2, 3, 2)))


def transitions(batch=6, documents=6, size=3, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "reward": rng.normal(size=batch).astype(np.float32),
        "gamma": np.float32(0.9),
        "next_actions": np.argsort(rng.random((batch, documents)))[:, :size].astype(np.int32),
        "next_q_values": rng.normal(size=(batch, documents)).astype(np.float32),
        "next_states": rng.uniform(-0.5, 0.5, (batch, 1 + documents, 3, 2)).astype(np.float32),
        "terminals": np.arange(batch) % 3 == 2,
    }


def dense_target(reward, gamma, next_actions, next_q_values, next_states, terminals, softmax=False):
    slates = list(itertools.combinations(range(next_q_values.shape[1]), next_actions.shape[1]))
    dots = tf.reduce_sum(next_states[:, :1, :, -1] * next_states[:, 1:, :, -1], -1)
    scores, no_click = (tf.exp(dots), np.e) if softmax else (dots + 1, 2.0)
    s, q = tf.gather(scores, slates, axis=1), tf.gather(next_q_values, slates, axis=1)
    worth = tf.reduce_sum(s * q, -1) / (tf.reduce_sum(s, -1) + no_click)
    return reward + gamma * (1 - tf.cast(terminals, tf.float32)) * tf.reduce_max(worth, 1)


@pytest.mark.parametrize("size", [1, 3, 6])
def test_optimal_target_has_the_dense_values_and_gradients(size, run):
    def differentiated(target):
        def call(*arrays):
            tensors = [tf.convert_to_tensor(a) for a in arrays]
            sources = [t for t in tensors if t.dtype.is_floating]
            with tf.GradientTape() as tape:
                tape.watch(sources)
                value = target(*tensors)
            return [value, *map(tf.convert_to_tensor, tape.gradient(value, sources))]

        return call

    arrays = [np.asarray(a) for a in transitions(size=size).values()]
    results = run(differentiated(ops.compute_target_optimal_q), arrays)
    for got, wanted in zip(results, differentiated(dense_target)(*arrays), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize(
    "score_fn",
    [
        functools.partial(ops.score_documents_tf, is_mnl=True),
        lambda user, docs: (tf.exp(tf.reduce_sum(user * docs, axis=1)), np.e),
    ],
)
def test_another_choice_model(score_fn):
    batch = transitions()
    target = ops.compute_target_optimal_q(**batch, score_fn=score_fn)
    np.testing.assert_allclose(target, dense_target(**batch, softmax=True), atol=1e-5)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_accepts_any_terminals_and_no_stack_axis(dtype):
    batch = transitions()
    changed = {
        "terminals": batch["terminals"].astype(dtype),
        "next_states": batch["next_states"][..., -1],
    }
    target = ops.compute_target_optimal_q(**batch | changed)
    np.testing.assert_allclose(target, dense_target(**batch), atol=1e-5)


def test_changing_batch_size_and_gamma_does_not_retrace():
    ops.compute_target_optimal_q(**transitions() | {"gamma": 0.5})
    before = ops.compute_target_optimal_q.experimental_get_tracing_count()
    for batch in range(12):
        target = ops.compute_target_optimal_q(**transitions(batch) | {"gamma": 1 / (1 + batch)})
        assert target.shape == (batch,)
    assert ops.compute_target_optimal_q.experimental_get_tracing_count() == before


def test_is_a_tf_function_that_can_be_saved_as_it_is(tmp_path):
    assert isinstance(ops.select_slate_optimal, tf.types.experimental.PolymorphicFunction)
    module, vector = tf.Module(), tf.TensorSpec([None])
    module.select = ops.select_slate_optimal
    module.select.get_concrete_function(1, tf.TensorSpec([]), vector, vector)
    tf.saved_model.save(module, str(tmp_path))
    select = tf.saved_model.load(str(tmp_path)).select
    assert select(1, tf.constant(1.0), tf.ones(3), tf.constant([1.0, 3, 2])).numpy().tolist() == [1]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.__name__)
def test_nan_stays_in_its_row_and_terminal_rows_are_exempt(target):
    batch = transitions()
    clean = target(**batch).numpy()
    batch["next_states"][0, 3] = batch["next_q_values"][1, 0] = batch["next_q_values"][2] = np.nan
    batch["next_states"][5, 0], batch["next_states"][5, 1:], batch["next_actions"][5] = 9, -9, -1
    np.testing.assert_array_equal(target(**batch), [np.nan, np.nan, *clean[2:]])


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.__name__)
def test_a_denominator_below_zero_raises_or_is_nan_under_xla(target):
    batch = transitions()
    batch["next_states"][0, 0], batch["next_states"][0, 1:] = 9, -9
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be positive"):
        target(**batch)
    result = modes.xla(target, list(batch.values()))
    assert np.isnan(result).tolist() == [True] + [False] * 5


@pytest.mark.parametrize(
    ("s", "message"), [([1, np.nan, 1], "finite"), ([1, -3, 1], "must be positive")]
)
def test_bad_scores_raise_or_give_minus_one_under_xla(s, message):
    select = functools.partial(ops.select_slate_optimal, 2, 1.0)
    arrays = [np.float32(s), np.ones(3, np.float32)]
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        select(*arrays)
    assert modes.xla(lambda s, q: select(s, q), arrays).tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("reward", (6, 1)),
        ("reward", (1,)),
        ("terminals", (5,)),
        ("next_actions", (6, 7)),
        ("next_q_values", (6,)),
        ("next_states", (6, 6, 3, 1)),
    ],
)
def test_a_wrong_shape_is_named(name, shape):
    with pytest.raises(ValueError, match=name):
        ops.compute_target_optimal_q(**transitions() | {name: np.zeros(shape, np.float32)})


@pytest.mark.parametrize("size", [0, 4, 1.5])
def test_a_wrong_slate_size_is_named(size):
    with pytest.raises(ValueError, match="slate_size"):
        ops.select_slate_optimal(size, 1.0, np.ones(3), np.ones(3))


def test_click_probabilities(run):
    arrays = [np.int32([[2], [0]]), np.float32([1, 9, 3]), np.array(4, np.float32)]
    assert run(lambda *a: ops.compute_probs_tf(*a), arrays).tolist() == [[3 / 8], [1 / 8]]


def test_positions_out_of_range_are_named():
    with pytest.raises(tf.errors.InvalidArgumentError, match="slate must hold"):
        ops.compute_probs_tf([[3]], [1.0, 1.0], 1.0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="next_actions must hold"):
        ops.compute_target_sarsa(**transitions() | {"next_actions": np.full((6, 3), 6)})


def test_numpy_scores_work_inside_a_graph():
    with tf.Graph().as_default():
        scores, no_click = ops.score_documents([1, 2], [[1, 0], [0.5, 0.5]])
    assert (scores.tolist(), no_click) == ([2, 2.5], 2)
