"""Losses and Accuracy. As in Caffe, labels come as floats."""

from opgraph.dims import number
from opgraph.errors import FormatError
from opgraph.formats import protos
from opgraph.formats.caffe.elementwise import softmax_into
from opgraph.formats.caffe.layer import Layer, builtin
from opgraph.formats.caffe.messages import BlobMessage
from opgraph.formats.caffe.weights import as_array
from opgraph.formats.checks import blaming
from opgraph.formats.protos import Message, enum_name
from opgraph.net import Net
from opgraph.operators import shapes


def _rows(layer: Layer, axis: int) -> str:
    """The first bottom as a matrix, with a row of class scores for each label."""
    axis, ndim = layer.axis(axis), len(layer.shape)
    if ndim == 2 and axis == 1:
        return layer.bottom
    order = [*range(axis), *range(axis + 1, ndim), axis]
    return str(layer.net.Flatten(layer.net.Transpose(layer.bottom, axes=order), axis=ndim - 1))


def _counted(layer: Layer, settings: Message, labels: str) -> str:
    """1 for each label that counts, and 0 for each that is to be ignored."""
    net = layer.net
    if not settings.HasField("ignore_label"):
        return str(net.FillLike(labels, value=1))
    return str(net.Cast(net.NE([labels, net.ConstantFill([], value=float(settings.ignore_label))]), to="float32"))


def _classes(layer: Layer, settings: Message) -> tuple[str, str]:
    """The labels as a vector of integers, with class 0 for ignored ones, and which of them count."""
    labels = layer.net.FlattenToVec(layer.bottoms[1])
    counted = _counted(layer, settings, labels)
    valid = layer.net.Mul([labels, counted]) if settings.HasField("ignore_label") else labels
    return layer.net.Cast(valid, to="int64"), counted


def _normalization(layer: Layer, default: str = "VALID") -> str:
    p = layer.message.loss_param
    if p.HasField("normalization"):
        return enum_name(p, "normalization")
    if p.HasField("normalize"):  # the older field
        return "VALID" if p.normalize else "BATCH_SIZE"
    return default


def _at_least_one(net: Net, count: str) -> str:
    return str(net.Clip(count, min=1.0))


def _emit_normalized(layer: Layer, total: str, counted: str, mode: str, batch_axes: int = 1) -> None:
    """Divides the total by the number of labels that count, of all labels, or of items in the batch."""
    net = layer.net
    if mode == "NONE":
        layer.emit("Copy", total)
        return
    if mode == "BATCH_SIZE":
        batch = net.Flatten(layer.bottom, axis=batch_axes)
        counted = net.Cast(net.Shape(batch, axes=[0]), to="float32")
    elif mode == "FULL":
        counted = net.FillLike(counted, value=1)
    layer.emit("Div", [total, _at_least_one(net, net.SumElements(counted))])


def _emit_batch_mean(layer: Layer, losses: str) -> None:
    """The sum of the losses over the size of the batch."""
    layer.emit("AveragedLoss", layer.net.ReduceSum(layer.net.Flatten(losses), axes=[1]))


def _paired(layer: Layer) -> list[str]:
    """The first two bottoms as matrices of one shape, as Caffe compares only their sizes."""
    pair: list[str] = [layer.net.Flatten(blob) for blob in layer.bottoms[:2]]
    shapes.require_same_shape(*map(layer.spec, pair))
    return pair


@builtin("SoftmaxWithLoss", bottoms=(2, 2), tops=(1, 2))
def softmax_with_loss(layer: Layer) -> None:
    p, net, axis = layer.message.loss_param, layer.net, layer.message.softmax_param.axis
    labels, counted = _classes(layer, p)
    rows, mode = _rows(layer, axis), _normalization(layer)
    inputs = [rows, labels, counted] if p.HasField("ignore_label") else [rows, labels]
    if mode == "VALID":
        prob = layer.draft.unused(f"{layer.tops[0]}_prob")
        net.SoftmaxWithLoss(inputs, [prob, layer.tops[0]], name=layer.name or None)
    else:
        total = net.Mul([net.SoftmaxWithLoss(inputs)[1], net.SumElements(counted)])
        _emit_normalized(layer, total, counted, mode, layer.axis(axis))
    for top in layer.tops[1:]:
        softmax_into(layer, top, axis)


@builtin("InfogainLoss", bottoms=(2, 3), tops=(1, 2))
def infogain_loss(layer: Layer) -> None:
    net, axis = layer.net, layer.message.infogain_loss_param.axis
    labels, counted = _classes(layer, layer.message.loss_param)
    matrix = net.Flatten(layer.bottoms[2] if len(layer.bottoms) == 3 else _stored_infogain(layer), axis=-1)
    gains = net.Gather([matrix, labels], wrap_negative=False, dense_gradient=True)
    weighted = net.Mul([net.Mul([gains, net.LogSoftmax(_rows(layer, axis))]), counted], broadcast=True, axis=0)
    _emit_normalized(layer, net.Negative(net.SumElements(weighted)), counted, _normalization(layer), layer.axis(axis))
    for top in layer.tops[1:]:
        softmax_into(layer, top, axis)


def _stored_infogain(layer: Layer) -> str:
    folder = layer.draft.folder.resolve()
    path = (folder / layer.message.infogain_loss_param.source).resolve()
    if not path.is_relative_to(folder):
        raise FormatError(f"its matrix {str(path)!r} must lie within the net's folder")
    with blaming(path):
        matrix = as_array(protos.read(path, BlobMessage).message)
    return str(layer.net.GivenTensorFill([], shape=matrix.shape, values=matrix.ravel()))


@builtin("MultinomialLogisticLoss", bottoms=(2, 2))
def multinomial_logistic_loss(layer: Layer) -> None:
    labels = layer.net.Cast(layer.net.FlattenToVec(layer.bottoms[1]), to="int64")
    layer.emit("AveragedLoss", layer.net.LabelCrossEntropy([layer.bottom, labels]))


@builtin("SigmoidCrossEntropyLoss", bottoms=(2, 2))
def sigmoid_cross_entropy_loss(layer: Layer) -> None:
    net, (logits, targets) = layer.net, _paired(layer)
    counted = _counted(layer, layer.message.loss_param, targets)
    losses = net.SigmoidCrossEntropyWithLogits([net.ExpandDims(each, dims=[2]) for each in (logits, targets)])
    _emit_normalized(layer, net.SumElements(net.Mul([losses, counted])), counted, _normalization(layer, "BATCH_SIZE"))


@builtin("EuclideanLoss", bottoms=(2, 2))
def euclidean_loss(layer: Layer) -> None:
    layer.emit("AveragedLoss", layer.net.SquaredL2Distance(_paired(layer)))


@builtin("HingeLoss", bottoms=(2, 2))
def hinge_loss(layer: Layer) -> None:
    net = layer.net
    scores, labels = net.Flatten(layer.bottom), net.Cast(net.FlattenToVec(layer.bottoms[1]), to="int64")
    signs = net.Linear(net.OneHot(labels, size=scores.shape[1]), alpha=-2.0, beta=1.0)
    margins = net.Relu(net.Linear(net.Mul([scores, signs]), beta=1.0))
    _emit_batch_mean(layer, net.Sqr(margins) if enum_name(layer.message.hinge_loss_param, "norm") == "L2" else margins)


@builtin("ContrastiveLoss", bottoms=(3, 3))
def contrastive_loss(layer: Layer) -> None:
    p, net = layer.message.contrastive_loss_param, layer.net
    distance = net.ReduceL2(net.Sub(_paired(layer)), axes=[1], keepdims=False)
    shortfall = net.Relu(net.Linear(net.Sqr(distance) if p.legacy_version else distance, alpha=-1.0, beta=p.margin))
    similar = net.Cast(net.FlattenToVec(layer.bottoms[2]), to="bool")
    losses = net.Where([similar, net.Sqr(distance), shortfall if p.legacy_version else net.Sqr(shortfall)])
    _emit_batch_mean(layer, net.Scale(losses, scale=0.5))


@builtin("Accuracy", bottoms=(2, 2), tops=(1, 2))
def accuracy(layer: Layer) -> None:
    p, net = layer.message.accuracy_param, layer.net
    rows, (labels, counted) = _rows(layer, p.axis), _classes(layer, p)
    classes = layer.spec(rows).shape[1]
    layer.check_top_k(p.top_k, classes)
    hits = net.Mul([net.Cast(net.InTopK([rows, labels], k=p.top_k), to="float32"), counted])
    layer.emit("Div", [net.SumElements(hits), _at_least_one(net, net.SumElements(counted))])
    for top in layer.tops[1:]:
        right, seen = (net.UnsortedSegmentSum([each, labels], num_segments=number(classes)) for each in (hits, counted))
        net.Div([right, _at_least_one(net, seen)], top)
