"""Like layer_cases.py, for the losses and Accuracy."""

import math

from tests.runtime.oracle.builder import NORMAL, POSITIVE, integers
from tests.runtime.oracle.layer_cases import bottom, draws


def scores_and_labels(net):
    """Returns the two bottoms, the classes' count and axis, and a label to ignore or None."""
    shape = net.shape(2, 2, 3, 4, 4, 4)
    axis, spelling = net.choice([(1, None), net.axis(len(shape), 1)])
    shape[axis] = classes = net.randint(3, 7)
    others = shape[:axis] + shape[axis + 1 :]
    label_shape = net.choice(
        [others, [*shape[:axis], 1, *shape[axis + 1 :]], [shape[0], math.prod(others[1:])]]
    )
    ignored = net.maybe(0, -1, classes)
    labels = net.labels(label_shape, classes + (ignored == classes), -(ignored == -1))
    return [bottom(net, shape, ("normal", 0, 3)), labels], classes, spelling, ignored


def normalization(net):
    return net.maybe("FULL", "VALID", "BATCH_SIZE", "NONE")


@draws("SoftmaxWithLoss", "InfogainLoss")
def softmax_loss(net, type):
    bottoms, classes, axis, ignored = scores_and_labels(net)
    fields = {"loss_param": {"ignore_label": ignored, "normalization": normalization(net)}}
    if type == "InfogainLoss":
        net.force_backward = False
        bottoms[0] = net.add("Scale", bottoms[0], scale_param={"bias_term": True})
        bottoms.append(net.input([1, 1, classes, classes], POSITIVE))
        fields["infogain_loss_param"] = {"axis": axis}
    else:
        fields["loss_param"]["normalize"] = net.maybe(True, False)
        fields["softmax_param"] = {"axis": axis}
    net.add(type, bottoms, loss_weight=net.maybe(0.3, -2), **fields)


@draws("Accuracy")
def accuracy(net, type):
    net.backward = False
    bottoms, _, axis, ignored = scores_and_labels(net)
    fields = {"axis": axis, "ignore_label": ignored, "top_k": net.maybe(2, 3)}
    net.add(type, bottoms, net.randint(1, 2), accuracy_param=fields)


@draws("SigmoidCrossEntropyLoss")
def sigmoid_loss(net, type):
    shape = net.shape()
    fields = {
        "ignore_label": net.maybe(-1, 0),
        "normalization": normalization(net),
        "normalize": net.maybe(True, False),
    }
    values = integers(2, -1) if fields["ignore_label"] is not None else ("uniform", 0, 1)
    target_shape = net.choice([shape, [shape[0], math.prod(shape[1:])]])
    scores = bottom(net, shape, ("normal", 0, net.choice([1, 50])))
    bottoms = [scores, net.input(target_shape, values, differentiated=False)]
    net.add(type, bottoms, loss_param=fields, loss_weight=net.maybe(0.3))


@draws("EuclideanLoss")
def euclidean_loss(net, type):
    shape = net.shape(1, 2, 3, 4, 4)
    other = net.choice([shape, shape, [shape[0], math.prod(shape[1:])], [shape[0], *shape[:0:-1]]])
    net.add(type, [bottom(net, shape), bottom(net, other)], loss_weight=net.maybe(0.3))


@draws("HingeLoss", "MultinomialLogisticLoss")
def loss_over_flat_scores(net, type):
    shape = net.shape(2, 2, 4, smallest=2)
    scores = bottom(net, shape, NORMAL if type == "HingeLoss" else POSITIVE)
    fields = {"norm": net.maybe("L1", "L2")} if type == "HingeLoss" else None
    labels = net.labels([net.batch], math.prod(shape[1:]))
    net.add(type, [scores, labels], hinge_loss_param=fields, loss_weight=net.maybe(0.3))


@draws("ContrastiveLoss")
def contrastive_loss(net, type):
    batch = net.randint(1, 8)  # Caffe sizes this layer's buffers only once.
    shape = [batch, net.randint(1, 4), *net.choice([[], [1, 1]])]
    fields = {"margin": net.maybe(2, 5), "legacy_version": net.maybe(True)}
    bottoms = [bottom(net, shape), bottom(net, shape), net.labels([batch], 2)]
    net.add(type, bottoms, contrastive_loss_param=fields, loss_weight=net.maybe(0.3))
