from tests.operators.records import normal, record, sample

record(
    "SumElements",
    lambda x, average=False: x.mean() if average else x.sum(),
    sample(normal(3, 19)),
    sample(normal(19), average=True),
)
