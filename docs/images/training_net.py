"""Draws training_net.svg beside this file. It needs Graphviz's dot program."""

from pathlib import Path

import opgraph as og

net = og.Net("A classifier, with its gradients and updates")
x, label = net.input("x", ("batch", 784)), net.input("label", ("batch",), "int32")
h = net.Relu(net.FC([x, net.param("w1", (128, 784))], "h"), "h")
net.SoftmaxWithLoss([net.FC([h, net.param("w2", (10, 128))], "scores"), label], ["prob", "loss"])
og.optim.SGD(lr=0.1).minimize(net, "loss")

Path(__file__).with_suffix(".svg").write_bytes(net.draw().pipe(format="svg"))
