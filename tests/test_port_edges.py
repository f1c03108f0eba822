"""Every converter against live TensorFlow at edge values, in every dtype that its op allows.

A new converter is picked up from the registry. If its op is not elementwise, this fails until
edge_cases.py has a recipe for it.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import torch
from edge_calls import Batch, Op, output_weights, typings
from edge_cases import RECIPES, Call, Values, elementwise, is_float
from edge_differences import (
    GRADIENT,
    REFUSED,
    SELF_CONTRADICTING,
    VALUE,
    Seen,
    allowed_to_differ,
)
from edge_indexing import INDEXING
from edge_windows import WINDOWS
from family_cases import ROUNDED
from graphs import converters_tested_together

import torch_tfops.port.converters  # noqa: F401
from torch_tfops import port
from torch_tfops.port.converters.node import CONVERTERS
from torch_tfops.port.converters.rare_dtypes import refused_dtypes

# These compute nothing from tensors. Const is in every graph here, and test_port_files.py and
# test_port_converters.py have the rest.
NOT_FUNCTIONS = {"Assert", "Const", "NoOp", "Print"}
NOT_FUNCTIONS |= {"ReadVariableOp", "ResourceGather", "VarHandleOp", "Variable", "VariableV2"}
NOT_FUNCTIONS |= converters_tested_together() | ROUNDED - INDEXING - WINDOWS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about NaN.


@dataclass
class Expectation:
    """One of TensorFlow's results, or its gradient for one operand."""

    op: Op
    call: Call
    operands: list
    kind: str
    index: int
    result: np.ndarray
    theirs: np.ndarray

    def agrees(self, ours, theirs):
        """Element by element. Integers are exact, and a value of zero must have the right sign."""
        if not is_float(theirs.dtype):
            return ours == theirs
        info = ml_dtypes.finfo(theirs.dtype)
        # A gradient is no more precise than the result that it comes from.
        coarser = ml_dtypes.finfo(self.result.dtype) if self.kind == GRADIENT else info
        epsilon = float(max(info.eps, coarser.eps))
        rtol = epsilon * (2 if epsilon > 1e-4 else 32)
        # What cancels in a sum, or in a slope such as 1 - tanh², leaves its terms' rounding.
        terms = 0 if self.call.elementwise and self.kind == VALUE else 2
        atol = 2 * float(info.tiny) + rtol * terms  # TensorFlow flushes subnormals.
        ours, theirs = ours.astype("float64"), theirs.astype("float64")
        close = np.isclose(ours, theirs, rtol, atol, equal_nan=True)
        same_zero = (ours != 0) | (theirs != 0) | (np.signbit(ours) == np.signbit(theirs))
        return close & same_zero if self.kind == VALUE else close

    def asked_again(self, op, operands):
        results, gradients = op.in_tensorflow(self.call, operands)
        return (results if self.kind == VALUE else gradients)[self.index]

    def by_scalar_code(self, places):
        """TensorFlow's answer when it gets each of these elements alone."""
        answer, weights = self.theirs.copy(), output_weights(self.theirs)
        for place in np.flatnonzero(places):
            alone = [x[place : place + 1] for x in np.broadcast_arrays(*self.operands)]
            answer[place] = self.asked_again(self.op, alone)[0]
            answer[place] *= weights[place] if self.kind == GRADIENT else 1
        return answer

    def rounded_once(self):
        """TensorFlow's answer in a wider dtype, since it rounds 16 bits at every step."""
        types = {name: tf.float32 if t.is_floating else t for name, t in self.op.types.items()}
        operands = [x.astype("float32") if is_float(x.dtype) else x for x in self.operands]
        return self.asked_again(Op(self.op.name, types), operands).astype(self.theirs.dtype)

    def fault(self, ours):
        """A description of how ours is wrong, or None."""
        theirs, op = self.theirs, self.op
        shapes = [x.shape for x in self.operands]
        subject = f"{op.types} {self.call.attrs} on {shapes}, {self.kind} {self.index}"
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"{subject}: {ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}"
        wrong = ~self.agrees(ours, theirs)
        if wrong.any():
            *operands, result, a, b = (
                x.astype("float64") for x in (*self.operands, self.result, ours, theirs)
            )
            seen = Seen(op.dtype, op.types | self.call.attrs, operands, self.index, result, a, b)
            wrong = wrong & ~allowed_to_differ(op.name, self.kind, seen)
        if wrong.any() and is_float(op.dtype) and op.dtype.itemsize == 2 and op.name != "Cast":
            wrong = wrong & ~self.agrees(ours, self.rounded_once())
        if wrong.any() and self.call.elementwise and op.name in SELF_CONTRADICTING:
            wrong = wrong & ~self.agrees(ours, self.by_scalar_code(wrong))
        if not wrong.any():
            return None
        inputs = np.broadcast_arrays(*self.operands) if self.call.elementwise else []
        where = [x[wrong][:5] for x in inputs] or np.argwhere(wrong)[:5].tolist()
        return f"{subject}: {ours[wrong][:5]}, not {theirs[wrong][:5]}, at {where}"


def calls_of(op):
    values = Values(op.dtype)
    return (
        RECIPES[op.name](values) if op.name in RECIPES else elementwise(values, len(op.arguments))
    )


def gather_expectations(op, batch):
    """Adds each call that TensorFlow accepts, in each form. Gives tensors' names with their due."""
    for call in calls_of(op):
        operands = op.operands(call)
        try:
            results, gradients = op.in_tensorflow(call, operands)
        except tf.errors.OpError as error:
            lacks_kernel = isinstance(error, tf.errors.NotFoundError)
            assert lacks_kernel or op.name in RECIPES, f"{op.name} needs a recipe in edge_cases.py"
            continue
        for form in batch.forms(call, operands):
            inputs, outputs = batch.add(op, call, operands, form, len(results))
            for kind, names, arrays in [(VALUE, outputs, results), (GRADIENT, inputs, gradients)]:
                for index, (name, array) in enumerate(zip(names, arrays, strict=True)):
                    if array is not None and (kind == VALUE or name in batch.feeds):
                        yield name, Expectation(op, call, operands, kind, index, results[0], array)


def assert_runs_or_is_refused(op, folder):
    """For a dtype that the op allows, but in which TensorFlow has no kernel on the CPU."""
    batch, call = Batch(), next(iter(calls_of(op)))
    operands = op.operands(call)
    _, (output,) = batch.add(op, call, operands, "p" * len(operands), 1)
    try:
        model = batch.load(folder)
    except port.UnsupportedError:
        return
    assert batch.run(model)[output].dtype == op.result_dtype, op.types


@pytest.mark.parametrize("name", sorted(CONVERTERS.keys() - NOT_FUNCTIONS))
def test_converter_matches_tensorflow_at_the_edges(name, tmp_path):
    faults, compared = [], 0
    for types in typings(name):
        op, batch = Op(name, types), Batch()
        if name != "Cast" and getattr(torch, op.dtype.name) in refused_dtypes(name):
            continue
        expectations = list(gather_expectations(op, batch))
        if not expectations:
            assert_runs_or_is_refused(op, tmp_path)
        elif (name, op.dtype.name) in REFUSED:
            with pytest.raises(port.UnsupportedError, match=op.dtype.name):
                batch.load(tmp_path)
        else:
            # The first dtype also shows that what is recorded can be written out.
            model = batch.load(tmp_path, written=not compared)
            found = batch.run(model, backward=name != "PreventGradient")
            faults += filter(None, (due.fault(found[tensor]) for tensor, due in expectations))
            compared += len(expectations)
    assert compared, f"TensorFlow accepts none of the calls for {name} in edge_cases.py"
    assert not faults, "\n".join(dict.fromkeys(faults))
