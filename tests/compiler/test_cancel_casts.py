import opgraph as og


def test_a_transposed_bfloat16_weight_is_multiplied_as_it_is_stored():
    net, ws = og.Net(), og.Workspace()
    y = net.input("x", (4, 64), "bfloat16") @ net.param("w", (32, 64), dtype="bfloat16").T
    ws.run(net.init)
    (product,) = [row for row in str(ws.compile(net, y).explain()).splitlines() if "gemm" in row]
    assert "float32" not in product.split("->")[0]
