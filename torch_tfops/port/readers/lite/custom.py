"""Custom operators: the detectors' post-processing, TensorFlow's own ops, and the user's."""

import struct
from typing import Any

from flatbuffers import flexbuffers
from google.protobuf.message import DecodeError

from ...ir import Op
from ..protos import attributes_of
from ..schema import GraphDef
from .model import DamagedError
from .step import Step, translates

_ERRORS = (struct.error, ValueError, TypeError, LookupError, OverflowError, DecodeError)
_MOST_OPTIONS = 256
_MOST_DETECTIONS = 2**20


def _options(step: Step) -> dict[str, Any] | None:
    """Numbers, strings and lists of them. None if they are no such FlexBuffer map."""
    try:
        root = flexbuffers.GetRoot(step.operator.custom_options)
        if not root.IsMap or len(keys := root.AsMap.Keys) > _MOST_OPTIONS:
            return None
        options = {}
        for index in range(len(keys)):
            value = root.AsMap.Values[index]
            items = value.AsVector if value.IsVector else ()
            # Nested vectors could all point at one another.
            if value.IsMap or any(items[i].IsVector for i in range(len(items))):
                return None
            options[keys[index].AsKey] = value.Value
        return options
    except _ERRORS:
        return None


def as_named(step: Step) -> Op:
    """An op of the operator's name, for which the user may have registered a converter."""
    operator = step.operator
    if operator.custom_options is None:
        return step.op(operator.kind, *step.inputs(), **operator.options)
    if operator.kind.startswith("Flex"):
        return _tensorflows(step)
    options = _options(step)
    if options is None:
        options = {"custom_options": operator.custom_options} if operator.custom_options else {}
    if first := operator.optional(0):
        options["T"] = first.held_as
    return step.op(operator.kind, *step.inputs(), **options)


def _tensorflows(step: Step) -> Op:
    """The converter keeps an op that Lite lacks as a node of TensorFlow's."""
    try:
        text = flexbuffers.GetRoot(step.operator.custom_options).AsVector[1].AsStringBytes
        node = GraphDef().node.add()
        node.ParseFromString(bytes(text))
    except _ERRORS:
        raise DamagedError(f"the options of {step.name!r} cannot be read") from None
    kind = step.operator.kind.removeprefix("Flex")
    if any(tensor.dtype.name in ("resource", "variant") for tensor in step.operator.outputs):
        raise NotImplementedError("TensorFlow's resources and lists are not implemented here")
    return step.op(kind, *step.inputs(), **attributes_of(node))


@translates("TFLite_Detection_PostProcess")
def detect(step: Step) -> Op:
    if (options := _options(step)) is None or len(step.operator.outputs) != 4:
        raise DamagedError(f"the options of {step.name!r} cannot be read")
    if any(not step.tensor(index).held_as.is_float for index in range(3)):
        raise NotImplementedError("it is not implemented for plain integers")
    count, per_box = int(options["max_detections"]), int(options["max_classes_per_detection"])
    attrs = {
        "scales": [float(options[f"{axis}_scale"]) for axis in "yxhw"],
        "classes": int(options["num_classes"]),
        "max_detections": count,
        "classes_per_box": per_box,
        "iou_threshold": float(options["nms_iou_threshold"]),
        "score_threshold": float(options["nms_score_threshold"]),
    }
    if not 0 < count <= count * per_box <= _MOST_DETECTIONS:
        raise DamagedError(f"{step.name!r} asks for {count} boxes of {per_box} classes")
    if options.get("use_regular_nms"):
        attrs["boxes_per_class"] = min(int(options.get("detections_per_class", 100)), count)
    for result in step.operator.outputs:  # They are floats, whatever the file says.
        result.quantization = None
    return step.op("LiteDetect", *step.inputs(), T=step.tensor().held_as, **attrs)
