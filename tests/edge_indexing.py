"""More recipes as in edge_cases.py: for ops that index, scatter, count, and work on bits."""

import itertools

import numpy as np
from edge_cases import BOTH, RECIPES, call, elementwise, is_float, recipe

BEFORE = set(RECIPES)
NONE = np.zeros(0, int)


def ordered(v, *shape):
    """Edge values, less NaN, whose place in an order TensorFlow leaves open."""
    return np.resize(v.edges[v.edges == v.edges], shape)


@recipe("Where DeepCopy PopulationCount")
def any_tensor(v):
    return map(call, [*v.blocks()[:2], v.plain()])


@recipe("Unique UniqueWithCounts")
def repeats(v):
    x = v.tiled(40)
    if v.dtype.itemsize == 2:  # TensorFlow's hash tells their zeros apart, unless it collides.
        x[x == 0] = 0
    return map(call, [x, v.plain(9), v.plain(0)])


@recipe("UniqueV2 UniqueWithCountsV2")
def repeated_slices(v):
    x = v.plain(3, 4)[[0, 2, 0, 1, 2]][:, [3, 3, 0, 1]]
    return [call(x, [0]), call(x, [-1]), call(v.plain(9), NONE)]


@recipe("ListDiff")
def differences(v):
    return [call(ordered(v, 12), v.plain(2)), call(v.plain(5), v.plain(0))]


@recipe("DynamicPartition")
def partitions(v):
    yield call(v.tiled(2, 2, 3), [[2, 0], [0, 2]], num_partitions=4)
    yield call(v.tiled(3), 1, num_partitions=2)
    yield call(v.tiled(0, 3), NONE, num_partitions=2)


@recipe("DynamicStitch")
def stitches(v):
    yield call([[[2, 0], [3, 0]], 1, [2]], [v.tiled(2, 2, 3), v.plain(3), v.plain(1, 3)])
    yield call([NONE], [v.plain(0, 2)])


@recipe("ParallelDynamicStitch")
def stitches_without_repeats(v):
    return [call([[2, 0], NONE, [1]], [v.tiled(2, 3), v.plain(0, 3), v.plain(1, 3)])]


@recipe("SparseToDense")
def sparse_tensors(v):
    yield call([[0, 1], [2, 0]], [3, 2], v.tiled(2), v.plain())
    yield call([1, 3], [5], v.plain(), v.edges[1])
    yield call(2, [3], v.plain(), v.edges[1])


@recipe("SparseTensorDenseAdd")
def sparse_sums(v):
    return [call([[0, 1], [2, 0]], v.plain(2), [3, 2], v.plain(3, 2))]


@recipe("SparseTensorDenseMatMul")
def sparse_products(v):
    sparse = [[0, 1], [2, 0], [2, 1]], v.plain(3), [3, 2]
    yield call(*sparse, v.plain(2, 4))
    yield call(*sparse, v.plain(4, 3), adjoint_a=True, adjoint_b=True)


@recipe("ScatterNd")
def scatters_into_zeros(v):
    yield call([[2], [0], [2]], v.plain(3, 2), [4, 2])
    yield call([[[1, 0], [0, 2]]], v.tiled(1, 2), [2, 3])
    yield call(NONE[:, None], v.plain(0), [3])


@recipe("TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate")
def scatters(v):
    yield call(v.plain(4, 5), [[2], [0], [2]], v.plain(3, 5))
    yield call(ordered(v, 2, 3), [[[1, 0], [0, 2]]], v.plain(1, 2))
    yield call(v.plain(3), NONE[:, None], v.plain(0))


@recipe("TensorStridedSliceUpdate")
def slice_updates(v):
    yield call(v.tiled(4, 3), [3, 1], [0, 2], [-2, 1], v.plain(2), shrink_axis_mask=2)
    yield call(v.tiled(4, 3), [1], [0], [1], v.plain(3, 3), end_mask=1)


@recipe("InvertPermutation")
def permutations(v):
    return [call([2, 0, 3, 1]), call(NONE)]


@recipe("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum")
def segments(v):
    return [call(v.plain(6, 4), [1, 1, 1, 3, 3, 4]), call(v.plain(0, 2), NONE)]


@recipe("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum")
def unsorted_segments(v):
    return [call(v.plain(2, 3, 4), [[3, -1, 0], [3, 3, 0]], 5), call(v.plain(0), NONE, 2)]


@recipe("SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum")
def segments_of_rows(v):
    return [call(v.plain(4, 3), [3, 0, 3, 1], [0, 0, 0, 2])]


@recipe(" ".join(f"SparseSegment{kind}WithNumSegments" for kind in ("Mean", "SqrtN", "Sum")))
def counted_segments_of_rows(v):
    return [call(*one.inputs, 5) for one in segments_of_rows(v)]


@recipe("Bincount")
def counts(v):
    return [call([3, 0, 7, 3, 4], 4, weights) for weights in (v.plain(5), v.plain(0))]


@recipe("DenseBincount")
def counts_by_row(v):
    yield from counts(v)
    yield call([[3, 0, 3], [9, 1, 1]], 4, v.plain(2, 3))
    yield call([[3, 0, 3], [9, 1, 1]], 4, v.plain(0), binary_output=True)


@recipe("HistogramFixedWidth")
def histograms(v):
    return [call(v.plain(5, 8), [-1, 2], 3), call(np.arange(-3, 30), [0, 21], 5)]


@recipe("Bucketize")
def buckets(v):
    return [call(v.edges, boundaries=[-1.0, 0.1, 2.0, 2.0, 100.0])]


@recipe("LowerBound UpperBound")
def searches(v):
    return [call(np.sort(v.plain(2, 6)), ordered(v, 2, 12))]


@recipe("Diag")
def tensors_of_diagonals(v):
    return map(call, [v.tiled(5), v.plain(2, 3)])


@recipe("DiagPart")
def diagonals_of_tensors(v):
    return map(call, [v.tiled(4, 4), v.plain(2, 3, 2, 3)])


@recipe("MatrixDiag MatrixDiagPart")
def main_diagonals(v):
    return map(call, v.blocks()[:2])


@recipe("MatrixSetDiag")
def new_main_diagonals(v):
    return [call(v.tiled(2, 4, 3), v.plain(2, 3))]


# Of a matrix of 3 by 4: a band, and the shape that it is packed in.
BANDS = [(-1, (2,)), ([-2, 1], (4, 3))]
ALIGNMENTS = [{}, {"align": "LEFT_RIGHT"}]


def in_two_versions(op):
    """Version 3 adds the choice of an alignment."""

    def register(function):
        recipe(f"{op}V2")(lambda v: function(v, {}))
        recipe(f"{op}V3")(lambda v: [one for align in ALIGNMENTS for one in function(v, align)])

    return register


@in_two_versions("MatrixDiag")
def matrices_of_bands(v, align):
    for (k, shape), size in zip(BANDS, [(-1, -1), (3, 4)], strict=True):
        yield call(v.tiled(2, *shape), k, *size, v.edges[1], **align)


@in_two_versions("MatrixDiagPart")
def bands(v, align):
    return [call(v.tiled(2, 3, 4), k, v.edges[1], **align) for k, _ in BANDS]


@in_two_versions("MatrixSetDiag")
def new_bands(v, align):
    return [call(v.tiled(2, 3, 4), v.plain(2, *shape), k, **align) for k, shape in BANDS]


@recipe("Bitcast")
def bits(v):
    return [call(v.tiled(3, length)) for length in (1, 2, 4, 8)]


@recipe("LeftShift RightShift")
def shifts(v):
    return itertools.islice(elementwise(v, 2), 2)


@recipe("Cumprod")
def running_products(v):
    x = np.where(v.plain(2, 4) == 0, 1, v.plain(2, 4))
    return [call(x, -1, exclusive=flag, reverse=flag) for flag in BOTH]


@recipe("LinSpace")
def evenly_spaced(v):
    return [call(-1, 2, count) for count in (1, 2, 7)]


@recipe("Empty")
def zeros(v):
    return [call([2, 3], init=True)]


@recipe("UnravelIndex")
def coordinates(v):
    return [call([0, 23, 7], [2, 3, 4]), call(5, [3, 2])]


@recipe("Reverse")
def flips(v):
    return [call(v.tiled(2, 4, 3), [True, False, True])]


@recipe("ReverseSequence")
def reversed_sequences(v):
    yield call(v.tiled(3, 4, 2), [4, 0, 2], seq_dim=1)
    yield call(v.tiled(3, 4, 2), [2, 3], seq_dim=0, batch_dim=2)


@recipe("ApproximateEqual")
def near_equalities(v):
    return [call(*v.pairs().T, tolerance=0.5)] if is_float(v.dtype) else [call([1], [1])]


@recipe("Cross")
def cross_products(v):
    return [call(v.plain(4, 3), v.plain(4, 3)[::-1])]


@recipe("NthElement")
def ranks(v):
    return [call(v.plain(3, 7), 2, reverse=flag) for flag in BOTH] + [call(ordered(v, 9), 8)]


@recipe("InTopK")
def hits(v):
    scores = np.float32([[1, 2, 2, 0]] * 5 + [[3, np.nan, 0, 0], [np.inf, 0, 0, 0]])
    return [call(scores, [0, 2, 3, 4, -1, 0, 0], k=k) for k in (1, 3)]


@recipe("InTopKV2")
def hits_of_a_tensor(v):
    return [call(*one.inputs, one.attrs["k"]) for one in hits(v)]


INDEXING = RECIPES.keys() - BEFORE
